"""Small vocabularies inside the real tokenizer classes, keeping each family's special tokens and oddities.

Vocabularies are constructed, not trained, so they are the same on every run and each listed word is one token.
"""

import json
import string
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers as tf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

CHARACTERS = string.ascii_letters + string.digits + string.punctuation
T5_GAPS = "<\\^`{}~"
_ANSWERS = "A B C D E F G H I J true false yes no maybe True False Yes No Maybe"
_COMMON = """
    the a an of to in is are was be and or not it this that with for on by as at from has have which what most one all
    The This Is What Which You answer Answer question Question statement Statement Context Evidence Options following
    correct option letter only patient blood heart pain drug dose disease treatment cause risk care year old high low
    user assistant system model
"""
WORDS = (*_ANSWERS.split(), *_COMMON.split())
# These also open a line, or follow a chat marker, where a tokenizer sees no space before them.
_LINE_OPENERS = (*_ANSWERS.split(), "The", "Answer", "Question", "Statement", "user", "assistant", "system", "model")

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def _template(start: str, turn: str, reply: str) -> str:
    """A chat template from three Jinja expressions: the opening, one message `m`, and the cue for the reply."""
    return (
        "{{ " + start + " }}{% for m in messages %}{{ " + turn + " }}{% endfor %}"
        "{% if add_generation_prompt %}{{ " + reply + " }}{% endif %}"
    )


CHATML = _template(
    r"'' if messages[0].role == 'system' else '<|im_start|>system\nYou answer the question.<|im_end|>\n'",
    r"'<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n'",
    r"'<|im_start|>assistant\n'",
)
LLAMA3_CHAT = _template(
    "bos_token",
    r"'<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>'",
    r"'<|start_header_id|>assistant<|end_header_id|>\n\n'",
)
MISTRAL_CHAT = _template(
    "bos_token",
    "' ' + m.content | trim + eos_token if m.role == 'assistant' else '[INST] ' + m.content + '[/INST]'",
    "''",
)
GEMMA_CHAT = _template(
    "bos_token",
    r"'<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\n' + m.content | trim + '<end_of_turn>\n'",
    r"'<start_of_turn>model\n'",
)


@cache
def _merges(words: tuple[Sequence[str], ...]) -> tuple[tuple[str, str], ...]:
    """BPE merges that make each word one token. A new merge ranks last, so it cannot split an earlier word."""
    ranks: dict[tuple[str, str], int] = {}
    for word in words:
        pieces = list(word)
        while len(pieces) > 1:
            pairs = list(pairwise(pieces))
            best = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
            ranks.setdefault(best, len(ranks))
            at = pairs.index(best)
            pieces[at : at + 2] = ["".join(best)]
    return tuple(ranks)


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def _bpe(alphabet: Iterable[str], words: Iterable[Sequence[str]], last: Iterable[str] = ()) -> dict:
    merges = list(_merges(tuple(words)))
    return {"vocab": _numbered([*alphabet, *map("".join, merges), *last]), "merges": merges}


def _byte_level(first: Iterable[str] = (), last: Iterable[str] = ()) -> dict:
    # The doubled newline is one token in the real vocabularies, which moves token boundaries at a prompt's end.
    words = [*("Ġ" + word for word in WORDS), *_LINE_OPENERS, "ĊĊ"]
    return _bpe([*first, *sorted(pre_tokenizers.ByteLevel.alphabet())], words, last)


def _byte_fallback(first: Iterable[str]) -> dict:
    alphabet = [*first, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *CHARACTERS]
    return _bpe(alphabet, [*("▁" + word for word in WORDS), *_LINE_OPENERS])


def _llama(markers: Sequence[str] = (), **kwargs):
    pieces = _byte_fallback(["<unk>", "<s>", "</s>", *markers])
    return tf.LlamaTokenizer(**pieces, add_bos_token=True, extra_special_tokens=list(markers), **kwargs)


def _gemma(**kwargs):
    images = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    turns = ["<start_of_turn>", "<end_of_turn>"]
    pieces = _byte_fallback(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *turns, *images.values(), "\n"])
    tokenizer = tf.GemmaTokenizer(
        **pieces, add_bos_token=True, extra_special_tokens=images, padding_side="left", **kwargs
    )
    tokenizer.add_tokens(turns, special_tokens=True)
    return tokenizer


def _generic(bos: str, eos: str, markers: Sequence[str] = (), split: str | None = None, **kwargs):
    """Byte-level BPE that only tokenizer.json describes, with BOS added by its post-processor."""
    pieces = _byte_level(last=[bos, *markers, eos])
    backend = Tokenizer(models.BPE(**pieces))
    steps = [pre_tokenizers.Split(Regex(split), "isolated")] if split else []
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not split))
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A {bos}:1 $B:1", special_tokens=[(bos, pieces["vocab"][bos])]
    )
    backend.add_special_tokens(list(markers))
    return tf.TokenizersBackend(tokenizer_object=backend, bos_token=bos, eos_token=eos, **kwargs)


def _chatml(cls: type, **kwargs):
    markers = ["<|im_start|>", "<|im_end|>"]
    pieces = _byte_level(["<|endoftext|>", *markers])
    return cls(**pieces, eos_token="<|im_end|>", extra_special_tokens=markers, chat_template=CHATML, **kwargs)


def _gpt2():
    return tf.GPT2Tokenizer(**_byte_level(last=["<|endoftext|>"]))


def _roberta():
    mask = AddedToken("<mask>", lstrip=True, special=True)
    return tf.RobertaTokenizer(**_byte_level(["<s>", "<pad>", "</s>", "<unk>"], ["<mask>"]), mask_token=mask)


def _biogpt():
    alphabet = ["<s>", "<pad>", "</s>", "<unk>", *CHARACTERS, *(character + "</w>" for character in CHARACTERS)]
    # Moses rewrites a hyphen inside a word as "@-@".
    pieces = _bpe(alphabet, [(*word[:-1], word[-1] + "</w>") for word in (*WORDS, "@-@")])
    with TemporaryDirectory() as scratch:
        vocab, merges = Path(scratch, "vocab.json"), Path(scratch, "merges.txt")
        vocab.write_text(json.dumps(pieces["vocab"]), encoding="utf-8")
        merges.write_text("".join(f"{left} {right}\n" for left, right in pieces["merges"]), encoding="utf-8")
        return tf.BioGptTokenizer(str(vocab), str(merges))


def _t5():
    sentinels = [f"<extra_id_{index}>" for index in reversed(range(4))]
    scores = dict.fromkeys(["<pad>", "</s>", "<unk>"], 0.0)
    scores |= {character: -8.0 for character in "▁" + CHARACTERS if character not in T5_GAPS}
    scores |= {"▁" + word: -5.0 for word in (*WORDS, "Fal") if word != "False"}
    scores |= dict.fromkeys(sentinels, 0.0)
    return tf.T5Tokenizer(vocab=list(scores.items()), extra_ids=len(sentinels))


def _bert(*, cased: bool):
    tokens = [*CHARACTERS, *("##" + character for character in string.ascii_letters + string.digits), *WORDS, "##als"]
    tokens = [token if cased else token.lower() for token in tokens if token != "False"]
    vocab = _numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens])
    return tf.BertTokenizer(vocab=vocab, do_lower_case=not cased)


TOKENIZERS: dict[str, Callable[[], tf.PreTrainedTokenizerBase]] = {
    "llama": _llama,
    "llama3": partial(
        _generic,
        "<|begin_of_text|>",
        "<|end_of_text|>",
        ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
        _LLAMA3_SPLIT,
        chat_template=LLAMA3_CHAT,
    ),
    "smollm": partial(_chatml, tf.GPT2Tokenizer, bos_token="<|im_start|>", pad_token="<|im_end|>"),
    "deepseek": partial(_generic, "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),  # noqa: RUF001
    "mistral-instruct": partial(_llama, ["[INST]", "[/INST]"], chat_template=MISTRAL_CHAT),
    "gemma": _gemma,
    "gemma-chat": partial(_gemma, chat_template=GEMMA_CHAT),
    "qwen": partial(_chatml, tf.Qwen2Tokenizer),
    "gpt2": _gpt2,
    "biogpt": _biogpt,
    "t5": _t5,
    "bert": partial(_bert, cased=True),
    "bert-uncased": partial(_bert, cased=False),
    "roberta": _roberta,
}
