"""The entry point of a Hugging Face Space."""

from app.ui.server import build, launch

demo = build()

if __name__ == "__main__":
    launch(demo)
