"""Single passes, row by row: what a model predicts at every position of a text."""

from collections.abc import Generator, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

from ..errors import DraftscopeError
from ..trace.events import Status
from ..trace.lesson import Check, Edit, Reading, Row, Table
from ..trace.settings import NO_DRAFT, Request, checked
from .asking import ModelName, run_request
from .run import pair_up

if TYPE_CHECKING:
    from torch import Tensor

    from ..backend.checkpoint import Checkpoint
    from ..backend.model import Model, Role
    from ..backend.pairing import Pairing
    from ..backend.pool import ModelPool

SMALL_PAIR = "gpt2"
_REPEATS = 3


class Inspection(Request):
    """`prompt` is read as plain text. `other` is a changed copy of it, or a guess at what follows it."""

    other: str = ""
    most_tokens: int = 256


def inspection(
    text: str, target: ModelName | None, draft: ModelName | None, pair: str | None, settings: dict[str, Any]
) -> Inspection:
    if pair is None and draft is None:
        pair, draft = (SMALL_PAIR, None) if target is None else (None, NO_DRAFT)
    return checked(Inspection, **dict(run_request(text, target, draft, pair, False, settings)))


def table_job(asked: Inspection, pool: "ModelPool") -> Generator[Status | Table, None, None]:
    ids = _encode(asked.prompt, _checkpoint(asked, pool), asked.most_tokens)
    pairing = yield from _pair_up(asked, pool)
    table, _ = yield from _table(pairing, asked.prompt, ids)
    yield table


def edit_job(asked: Inspection, pool: "ModelPool") -> Generator[Status | Edit, None, None]:
    checkpoint = _checkpoint(asked, pool)
    old_ids, new_ids = (_encode(text, checkpoint, asked.most_tokens) for text in (asked.prompt, asked.other))
    pairing = yield from _pair_up(asked, pool)
    before, old = yield from _table(pairing, asked.prompt, old_ids)
    after, new = yield from _table(pairing, asked.other, new_ids)
    moved = [float((a - b).abs().max()) for a, b in zip(old, new, strict=False)]
    yield Edit(before=before, after=after, moved=moved)


def guess_job(asked: Inspection, pool: "ModelPool") -> Generator[Status | Check, None, None]:
    """Checks `other` as a draft of `prompt`'s continuation. `most_tokens` bounds that draft."""
    checkpoint, context, guess = _checkpoint(asked, pool), asked.prompt.rstrip(" "), asked.other.rstrip(" ")
    context_ids = _encode(context, checkpoint, None)
    if not guess:
        raise DraftscopeError("There is no guess to check. Type a few words.")
    if guess[0].isalnum() and not context[-1].isspace():
        guess = f" {guess}"  # people leave out the space that a word's token begins with
    guess_ids = checkpoint.tokenizer.encode_after(context, guess)
    _check_length("guess", len(guess_ids), asked.most_tokens)
    _check_length("text with its guess", len(context_ids) + len(guess_ids), checkpoint.context)
    pairing = yield from _pair_up(asked, pool)
    yield Status("Checking the guess in one pass")
    yield from check_guesses(pairing, context, context_ids, [guess_ids], repeats=_REPEATS)


def check_guesses(
    pairing: "Pairing", context: str, context_ids: list[int], guesses: Sequence[list[int]], *, repeats: int
) -> list[Check]:
    """The guesses take turns, so that a slow spell of the machine falls on all of them alike."""
    from ..engine.timing import TimedDecoder

    model, longest = pairing.target, max(map(len, guesses))
    decoder = TimedDecoder(model.decoder("target"), pairing.clock)
    decoder.start(context_ids, max_length=len(context_ids) + longest, max_draft=longest)
    feeds = [[context_ids[-1], *guess] for guess in guesses]

    def read(ids: list[int]) -> list[Row]:
        rows = _rows(model, ids, decoder.feed(ids, len(ids)))
        decoder.rewind(len(ids))
        return rows

    tables = [read(ids) for ids in feeds]
    decoder.take_laps()  # those passes warmed up
    for ids in feeds * repeats:
        read(ids)
    laps = decoder.take_laps()
    return [
        Check(
            rows=rows,
            seconds=median(laps[i :: len(feeds)]),
            context=context,
            guess="".join(map(model.tokenizer.speller(), guesses[i])),
            model=model.info("target"),
        )
        for i, rows in enumerate(tables)
    ]


def _checkpoint(asked: Inspection, pool: "ModelPool") -> "Checkpoint":
    """The target without its weights, so that bad input is refused before any download."""
    [checkpoint] = pool.checkpoints([asked.target])
    if checkpoint.config.is_encoder_decoder:
        raise DraftscopeError(
            f"{checkpoint.name} reads its input with an encoder, so it predicts nothing at those positions. "
            "Choose a decoder-only model, such as openai-community/gpt2."
        )
    return checkpoint


def _encode(text: str, checkpoint: "Checkpoint", most: int | None) -> list[int]:
    if not text.strip():
        raise DraftscopeError("There is no text. Type a few words.")
    ids = checkpoint.tokenizer.encode_prompt([{"role": "user", "content": text}], raw=True)
    _check_length("text", len(ids), most)
    _check_length("text", len(ids), checkpoint.context and checkpoint.context - 1)
    return ids


def _check_length(what: str, tokens: int, most: int | None) -> None:
    if most is not None and tokens > most:
        raise DraftscopeError(f"The {what} has {tokens:,} tokens, and at most {most:,} fit here. Shorten it.")


def _pair_up(asked: Inspection, pool: "ModelPool") -> Generator[Status, None, "Pairing"]:
    settings = asked.settings.but(raw=True, max_new_tokens=1, draft_length=1)
    return pair_up(asked.target, asked.draft, settings, [{"role": "user", "content": asked.prompt}], pool)


def _table(pairing: "Pairing", text: str, ids: list[int]) -> Generator[Status, None, tuple[Table, "Tensor"]]:
    from ..backend.devices import environment

    target, logits = yield from _read(pairing, pairing.target, "target", ids)
    draft = None
    if pairing.draft and _can_read(pairing.draft, ids) and pairing.kind == "model":
        draft, _ = yield from _read(pairing, pairing.draft, "draft", ids)
    elif pairing.draft:
        yield Status("The draft cannot read the target's tokens, so it is left out.", notable=True)
    return Table(
        text=text, target=target, draft=draft, environment=environment(pairing.target.device)
    ), logits


def _can_read(model: "Model", ids: list[int]) -> bool:
    fits = len(ids) <= (model.context or len(ids)) and max(ids) < min(model.width, model.head_width)
    return fits and not model.checkpoint.config.is_encoder_decoder


def _read(
    pairing: "Pairing", model: "Model", role: "Role", ids: list[int]
) -> Generator[Status, None, tuple[Reading, "Tensor"]]:
    """Feeds `ids` all at once and one by one, in turns. The first turn only warms up."""
    import torch

    from ..engine.timing import TimedDecoder

    decoder = TimedDecoder(model.decoder(role), pairing.clock)
    decoder.start(ids[:1], max_length=len(ids) + 1, max_draft=len(ids) - 1)
    together, apart = [], []
    for turn in range(_REPEATS + 1):
        logits = decoder.feed(ids, len(ids)).clone()
        together += decoder.take_laps()
        decoder.rewind(len(ids))
        steps: list[Tensor] = []
        for token in ids:
            done = (turn + len(steps) / len(ids)) / (_REPEATS + 1)
            yield Status(f"Timing the {role}: in one pass, and token by token", done)
            steps.append(decoder.feed([token], 1).clone())
        apart.append(sum(decoder.take_laps()))
        decoder.rewind(len(ids))
    stepwise = torch.cat(steps)
    reading = Reading(
        rows=_rows(model, ids, logits),
        seconds=median(together[1:]),
        model=model.info(role),
        stepwise_seconds=median(apart[1:]),
        stepwise_difference=float((logits - stepwise).abs().max()),
        stepwise_agrees=bool((logits.argmax(-1) == stepwise.argmax(-1)).all()),
        largest_logit=float(logits.abs().max()),
    )
    return reading, logits


def _rows(model: "Model", ids: list[int], logits: "Tensor") -> list[Row]:
    if not logits.isfinite().all():
        raise DraftscopeError("A model's logits overflowed. Set dtype to float32 or bfloat16.")
    label, rows = model.tokenizer.label, []
    for token, following, log_p in zip(ids, [*ids[1:], None], logits.log_softmax(-1), strict=True):
        first = int(log_p.argmax())
        rows.append(
            Row(
                token=label(token),
                predicted=label(first),
                p=float(log_p[first].exp()),
                agrees=None if following is None else first == following,
                loss=None if following is None else -float(log_p[following]),
            )
        )
    return rows
