"""Gradio's own controls, in the viewer's colours and with fonts that ship in Gradio itself."""

import gradio as gr


def _both(**colours: tuple[str, str]) -> dict[str, str]:
    """Each variable as (light, dark)."""
    return {
        name + suffix: pair[i] for name, pair in colours.items() for i, suffix in enumerate(("", "_dark"))
    }


_INK, _CARD, _LINE = ("#1a2030", "#e8ebf1"), ("#ffffff", "#191e28"), ("#dfe3ea", "#2e3645")
_WEIGHTS = (400, 700)  # the bundled semi-bold lacks most letters
_MUTED = ("#5a6475", "#a2acbd")

THEME = gr.themes.Base(
    primary_hue="blue",
    neutral_hue="slate",
    font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
    font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
).set(
    block_border_width="0px",
    block_padding="0px",
    block_title_text_size="12px",
    input_border_width="1px",
    input_padding="9px 12px",
    button_large_text_size="15px",
    **_both(
        body_background_fill=("#f5f6f9", "#0f131a"),
        body_text_color=_INK,
        body_text_color_subdued=_MUTED,
        block_background_fill=_CARD,
        block_title_text_color=_MUTED,
        block_info_text_color=_MUTED,
        block_label_text_color=_MUTED,
        background_fill_primary=_CARD,
        border_color_primary=_LINE,
        input_background_fill=_CARD,
        input_border_color=("#c3cad6", "#414b5e"),
        input_border_color_focus=("#3472d8", "#7fb0ff"),
        input_placeholder_color=_MUTED,
        button_primary_background_fill=_INK,
        button_primary_background_fill_hover=("#39425a", "#ffffff"),
        button_primary_text_color=_CARD,
        button_primary_text_color_hover=_CARD,
        button_cancel_background_fill=("#b52b1f", "#b52b1f"),
        button_cancel_background_fill_hover=("#952218", "#952218"),
        button_cancel_text_color=("#ffffff", "#ffffff"),
        button_cancel_text_color_hover=("#ffffff", "#ffffff"),
    ),
)
