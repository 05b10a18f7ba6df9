"""The settings of one experiment: one model, task and seed, and the methods to compare on them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)

from bench.settings.base import Frozen
from bench.settings.server import VerifierServerSettings, checked_url, without_url
from bench.settings.services import LauncherSettings, WandbSettings
from bench.settings.training import EngineSettings, SweepSettings, TrainSettings

Kind = Literal["baseline", "steering", "control", "fine-tuning"]


class ModelSettings(Frozen):
    name: str
    path: str  # a Hub id, a local folder, or a fine-tuning run's folder
    revision: str | None = None
    base: str | None = None  # where an adapter's base model is now; None: where the adapter says
    role: Literal["generalist", "specialist"] | None = None
    twin: str | None = None
    true_twin: bool = False  # it was trained from the very checkpoint that `twin` names. If not, they are only alike
    chat: bool | None = None  # None: use the tokenizer's chat template if it has one
    max_length: PositiveInt | None = None  # None: the model's own context
    tokenizer: dict[str, Any] = Field(default_factory=dict)
    rates: tuple[float, ...] = (5e-6, 1e-5, 2e-5)  # learning rates
    labels: tuple[str, ...] | None = None  # the fixed options that it was fine-tuned on, in that order
    shape: dict[str, Any] | None = None  # lets a dry run size the model with no access to it


class TaskSettings(Frozen):
    name: str
    path: Path | None = None  # the user's own file; None for a built-in task
    about: str = ""
    counts: dict[str, PositiveInt] | None = None  # items in each split of the full download
    official: bool = False  # whether a run on fewer items than `counts` is short of the official split
    chars: dict[str, tuple[int, int]] | None = None  # mean and longest: closed_book, open_book, and a long-form answer


class PromptSettings(Frozen):
    """The pieces of a prompt, in the order that they are joined."""

    name: str
    chat: bool  # whether a chat model gets its template
    spell_symbols: bool  # whether a symbol that the tokenizer lacks, such as "<" in T5, is written as words
    choice_intro: str
    evidence: str
    context: str
    question: str
    options_intro: str
    option: str
    choice_instruction: str
    word_instruction: str
    cue: str
    choice_answer_tail: str  # follows the letter, in training only
    prose_instruction: str = ""

    def pieces(self, long_form: bool) -> dict[str, Any]:
        """What a run's identity and record cover. Closed questions never see the long-form instruction."""
        return self.model_dump(exclude=None if long_form else {"prose_instruction"})


class MethodSettings(Frozen):
    name: str
    module: str  # of its Method: module:Class, or a Python file
    about: str = ""
    kind: Kind = "steering"
    repeats: PositiveInt = 1  # how many runs it gives, each with its own seed
    needs_training: bool = True
    options: dict[str, Any] = Field(default_factory=dict)
    fitted: Path | None = None  # a run whose predictor is used as it is
    long_form: bool = False  # whether its task is, since a Method may name another class for those
    closed_only: bool = Field(default=False, exclude=True)  # a command added it, and does so on closed tasks alone
    from_run: bool = Field(default=False, exclude=True)  # a stored run chose the file, and not the user

    @property
    def is_file(self) -> bool:
        return self.module.endswith(".py")

    @property
    def tunes(self) -> bool:
        return self.kind == "fine-tuning"


class RouterSettings(Frozen):
    path: str
    lr: float
    batch_size: PositiveInt
    epochs: PositiveInt
    max_items: PositiveInt


class SteeringSettings(Frozen):
    layers: tuple[int, ...] | None = Field(None, min_length=1)  # 0-based; negative counts from the top
    alphas: tuple[float, ...] | None = Field(None, min_length=1)
    positions: Literal["answer", "all"] = "answer"
    exemplars: PositiveInt = 200
    max_items: PositiveInt = 4096
    grid_fc: bool = False
    scale: Literal["auto", "norm", "none"] = "auto"
    router: RouterSettings

    @property
    def scales_to_norm(self) -> bool:
        """Whether α counts lengths of the hidden state. A user's own α multiply the vector itself, as in the paper."""
        return self.scale == "norm" or (self.scale == "auto" and self.alphas is None)


class Thresholds(Frozen):
    """The least probability at which a verifier's verdict counts."""

    entailment: float = Field(gt=0, le=1)
    contradiction: float = Field(gt=0, le=1)


class LongFormSettings(Frozen):
    max_tokens: PositiveInt = 256  # of a generated answer
    dev_items: PositiveInt | None = 200  # on which every method is chosen; None: all
    thresholds: Thresholds | None = None  # None: those of the verifier's calibration


class ColumnSettings(Frozen):
    """Which column of the user's file plays each role: its name, a template over several, or "none"."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str | None = None  # None: the column of that name
    answer: str | None = None
    options: str | None = None
    context: str | None = None
    evidence: str | None = None
    category: str | None = None
    safety_critical: str | None = None
    split: str | None = None
    group: str | None = None
    id: str | None = None
    subgroups: tuple[str, ...] = ()  # these only cut the results


class Settings(Frozen):
    model: ModelSettings
    task: TaskSettings
    methods: tuple[MethodSettings, ...]
    prompt: PromptSettings
    open_book: bool
    mode: Literal["likelihood", "generate"]
    seed: NonNegativeInt = Field(lt=10**8)
    train_size: PositiveInt | None
    limit: PositiveInt | None
    dtype: Literal["auto", "float32", "bfloat16"]
    verifier: Annotated[str | None, AfterValidator(checked_url), PlainSerializer(without_url)]
    steering: SteeringSettings
    train: TrainSettings
    sweep: SweepSettings
    engine: EngineSettings
    launcher: LauncherSettings
    wandb: WandbSettings
    hourly_rate: NonNegativeFloat | None
    data_dir: Path | None
    out: Path
    dry_run: bool
    long_form: LongFormSettings = LongFormSettings()
    verifier_server: VerifierServerSettings = VerifierServerSettings()
    backend: Literal["auto", "reference"] = "auto"
    corpus: Path | None = None  # None: `out`, where `tunesteer corpus` writes
    columns: ColumnSettings = ColumnSettings()
    encoding: str = "utf-8"  # of a text file
    labels: tuple[str, ...] | None = None  # a classification task's classes, most urgent first if they have an order
    critical: tuple[str, ...] = ()  # the classes that must not be missed
    select: Literal["accuracy", "macro-f1"] = "accuracy"  # the dev score of a closed task
    min_recall: float | None = Field(default=None, gt=0, le=1)  # on dev's safety-critical items, before that score
    all_test: bool = False  # every row of the task is a test item
    answers: str | None = None  # a file of answers from elsewhere, to score as a row called `name`
    answers_column: str | None = None  # in that file, or else in the task's own
    name: str | None = None
    folds: int | None = Field(default=None, ge=3, le=20)
    disk_gib: PositiveFloat | None = None  # the most that training may hold under `out`; None: the free disk
    ignore_estimates: bool = False  # start even if the estimates of memory or disk say that it will not fit

    @property
    def corpus_folder(self) -> Path:
        return self.corpus or self.out

    @property
    def baseline(self) -> MethodSettings:
        """Zero-shot, which every experiment runs first, since every gain is measured from it."""
        return self.methods[0]

    def seeds(self, method: MethodSettings) -> range:
        """The seeds of a method's runs. No two values of `seed` share one."""
        return range(self.seed * method.repeats, (self.seed + 1) * method.repeats)
