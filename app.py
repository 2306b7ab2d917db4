"""The entry point of a Hugging Face Space."""

from app.page import build, launch

demo = build()

if __name__ == "__main__":
    launch(demo)
