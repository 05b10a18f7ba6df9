"""An item as text: its prompt, and the answers that may follow."""

from dataclasses import dataclass

from bench.settings.schema import PromptSettings
from bench.tasks.items import LETTERS, Item


@dataclass(frozen=True)
class Body:
    """The prompt up to the cue."""

    text: str
    spans: tuple[tuple[int, int], ...]  # where the evidence, the context, the question and each listed option are


def body(item: Item, prompt: PromptSettings, open_book: bool) -> Body:
    *others, last = labels(item)
    listed = f"{', '.join(others)} or {last}"
    text = prompt.choice_intro.format(labels=listed) if item.lettered else ""
    spans = []

    def add(piece: str) -> None:
        nonlocal text
        spans.append((len(text), len(text) + len(piece)))
        text += piece

    add(prompt.evidence.format(evidence=item.evidence) if open_book and item.evidence else "")
    add(prompt.context.format(context=item.context) if item.context else "")
    add(prompt.question.format(question=item.question))
    if item.lettered:
        text += prompt.options_intro
        for letter, option in zip(LETTERS, item.options, strict=False):
            add(prompt.option.format(letter=letter, option=option))
    instruction = prompt.choice_instruction if item.lettered else prompt.word_instruction
    return Body(text + instruction.format(labels=listed), tuple(spans))


def labels(item: Item) -> tuple[str, ...]:
    """What names each option in an answer."""
    return tuple(LETTERS[: len(item.options)]) if item.lettered else item.options


def tails(item: Item, prompt: PromptSettings) -> tuple[str, ...]:
    """What follows each label in training. It is not scored, since a longer option would lose by its length."""
    return tuple(prompt.choice_answer_tail.format(option=option) if item.lettered else "" for option in item.options)
