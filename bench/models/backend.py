"""What runs a model. reference.py defines the right results, and fast/ gives the same ones sooner."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

from torch import Tensor

from bench.models.backbone import Backbone
from bench.models.intervention import Intervention
from bench.models.prompt_encoder import Encoded
from bench.models.reference import ReferenceBackend
from bench.models.stopping import AnswerStoppingCriteria
from bench.tasks.items import Item


class ForwardPass(Protocol):
    """One batch of items, each with its candidate answers: a closed item's options, or a long-form item's reference."""

    hidden_states: Tensor  # [items, layers, width], at the answer position
    pooled: dict[int, Tensor]  # by layer, [items, spans, width]
    flops: float  # spent so far

    def unsteered(self) -> Tensor:
        """[items, answers]: each one's log-likelihood, for options up to a constant. -inf past an item's last."""

    def steered(self, interventions: Sequence[Intervention]) -> Tensor:
        """[items, interventions, answers]: the same under each of them. Gradients flow to their tensors."""

    def answer_states(self) -> Tensor:
        """[items, answers, layers, width]: the mean hidden state at each answer's tokens, given as input."""


class Backend(Protocol):
    name: str
    reuses_unsteered_pass: bool  # whether a steered answer's cost includes it

    def read(
        self, items: Sequence[Item], encoded: Sequence[Encoded], pooled: Sequence[int] = ()
    ) -> Iterator[tuple[list[int], ForwardPass]]:
        """Each batch's rows, and its pass. `pooled` names layers."""

    def head_input(self, hidden: Tensor) -> Tensor:
        """What the LM head is given for these outputs of the last layer, [..., width]."""

    def generation_batches(self, lengths: Sequence[int], new_tokens: int, long_form: bool) -> list[list[int]]: ...

    def generate(
        self,
        items: Sequence[Item],
        encoded: Sequence[Encoded],
        intervention: Intervention | None,
        stopping: AnswerStoppingCriteria,
    ) -> None:
        """Decodes one batch greedily. `stopping` collects the tokens."""

    def running(self, long_form: bool = False, generating: bool = False) -> AbstractContextManager:
        """Holds for the length of a pass over many batches."""


def backend_for(backbone: Backbone) -> Backend:
    if backbone.encoder.settings.backend == "auto":
        from bench.models.fast.backend import FastBackend
        from bench.models.fast.layouts import is_verified

        if is_verified(backbone.model.config) and len(backbone.layers) > 1:
            return FastBackend(backbone)
    return ReferenceBackend(backbone)


@contextmanager
def classifier_kernels(model: Any, backend: str) -> Iterator[None]:
    """For inference by the verifier and the router. The results are those of their own forward pass."""
    if backend == "reference":
        yield
        return
    from bench.models.fast import deberta, kernels

    shortened = deberta.first_token_only(model) if deberta.suits(model) else nullcontext()
    with kernels.fast_kernels(model), kernels.reusing_memory(), shortened:
        yield
