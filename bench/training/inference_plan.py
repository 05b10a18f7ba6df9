"""The plans of the methods that leave the weights frozen. They share a section, as they share their passes."""

import math
from contextlib import suppress

from bench import launch
from bench.errors import UserError
from bench.models.instructed import InstructionVerifier
from bench.models.judges import verifier_for
from bench.models.loading import empty_network, load_config
from bench.settings.schema import MethodSettings, ModelSettings, Settings
from bench.settings.server import is_url
from bench.tasks.building import draft_of
from bench.tasks.loading import Workload
from bench.training import disk
from bench.training.adaptive import ALL_UNTIL, TWO_UNTIL, SearchSpace
from bench.training.memory import RUNTIME, USABLE
from bench.training.plan import Plan, count, gib, nominal_speed, resources_of
from bench.training.prompts import MICRO_BATCH_TOKENS, token_values
from bench.training.sizing import ModelProfile

# Nominal sizes. The router and an NLI verifier are taken to be as large as the default ones.
_ROUTER_WEIGHTS, _ROUTER_TOKENS, _VERIFIER_WEIGHTS, _PAIR_TOKENS = 125e6, 128, 435e6, 160
_CLOSED_PAIRS, _LONG_FORM_PAIRS = 3, 20  # that the verifier judges, for an item and for a long-form answer
_DECODING = 10  # how much longer a generated token takes than a prompt's, since it waits for memory
_DISK_SPEED = 2e9  # bytes a second


def judged_items(settings: Settings, data: Workload) -> int:
    """How many test items the verifier will see. Before the download, all those of a task that has evidence."""
    if not data.exact:
        return data.test * bool(data.answer_chars or "open_book" in (settings.task.chars or ()))
    test = draft_of(settings).test[: settings.limit]
    return sum(bool(item.reference if item.long_form else item.evidence) for item in test)


def _verifier_weights(settings: Settings) -> float:
    """Those that this machine must hold."""
    if is_url(path := str(settings.verifier)):
        return 0
    with suppress(UserError):  # the check of access reports it
        if isinstance(verifier_for(settings), InstructionVerifier):
            return empty_network(load_config(ModelSettings(name=path, path=path))).num_parameters()
    return _VERIFIER_WEIGHTS


def _plan(profile: ModelProfile, work: dict[str, tuple[str, float]], extra: float = 0) -> Plan:
    """`work` is in FLOPs. `extra` is the memory that is needed beside the backbone's weights."""
    settings, node = profile.settings, launch.node(profile.settings.launcher)
    speed, weights = nominal_speed(node, profile.value_bytes), profile.parameters * profile.value_bytes
    needed, excess = weights + RUNTIME + extra, None
    if needed > USABLE * (node.gpus * node.gpu_memory or node.memory):
        more = "more launcher.gpus" if settings.launcher.name == "slurm" and node.gpus else "a larger machine"
        excess = (
            f"Running {settings.model.name} with frozen weights needs about {gib(needed)}, and "
            f"{resources_of(settings, node)}. Use {'dtype=bfloat16, ' * (profile.value_bytes > 2)}a smaller model, "
            f"or {more}."
        )
    seconds = {name: (text, flops / speed) for name, (text, flops) in work.items()}
    heading = f"Plan for {settings.model.name} with frozen weights on {settings.task.name}"
    return Plan(heading, work=seconds, speed=speed, memory=needed, excess=excess)


def answering(profile: ModelProfile) -> Plan:
    """The unsteered passes, generation and the verifier."""
    settings, data, runs = profile.settings, profile.data, sum(one.repeats for one in profile.settings.methods)
    read = min(data.train, settings.steering.max_items)
    if data.answer_chars:  # each exemplar is read with a right and a wrong answer
        read = 2 * min(data.train, settings.steering.exemplars)
    items = data.test + any(one.needs_training and not one.tunes for one in settings.methods) * (read + data.dev)
    work = {"Passes": (f"{count(items * profile.mean_tokens)} tokens, in {items:,} items", items * profile.item_flops)}
    if data.answer_chars:
        tokens = runs * data.test * settings.long_form.max_tokens
        work["Answers"] = f"up to {count(tokens)} generated tokens", _DECODING * tokens * 2 * profile.parameters
    judged = judged_items(settings, data) if settings.verifier else 0
    weights = _verifier_weights(settings) if judged else 0
    if pairs := judged * (runs * _LONG_FORM_PAIRS if data.answer_chars else _CLOSED_PAIRS):
        text = f"about {pairs:,} pairs of texts{'' if weights else ', for the server, whose time is not counted'}"
        work["Verifier"] = text, pairs * _PAIR_TOKENS * 2 * weights
    return _plan(profile, work, weights * profile.value_bytes)


def prompting(profile: ModelProfile, method: MethodSettings, shots: int) -> Plan:
    prompts = 1 if profile.fast and profile.family == "decoder" else 1 + shots  # the prefix cache reads the shots once
    flops = method.repeats * profile.data.test * prompts * profile.item_flops
    return _plan(profile, {method.name: (f"test again, after {shots} examples", flops)})


def search(profile: ModelProfile, method: MethodSettings, cells: list[tuple[int, float]], routed: bool = False) -> Plan:
    """A grid on dev. Each cell is a layer and an α."""
    settings, data, shape = profile.settings, profile.data, profile.shape
    layers = [layer for layer, alpha in cells if alpha]
    whole_prompt = profile.family == "encoder" or settings.steering.positions == "all"
    again = profile.item_flops if whole_prompt else shape.answer(profile.answer_tokens, profile.mean_tokens)
    head = 2 * shape.head_weights * profile.answer_tokens
    each = sum(head + shape.above(layer) * again if profile.fast else profile.item_flops for layer in layers)
    text = f"{method.repeats * len(layers):,} steered settings on {data.dev:,} dev items"
    work = {method.name: (text, method.repeats * data.dev * each)}
    if routed := routed and (not data.exact or len({item.category for item in draft_of(settings).train}) > 1):
        router = settings.steering.router
        items, unsure = min(data.train, router.max_items), ", if they have categories" * (not data.exact)
        tokens = router.epochs * (3 * items + data.dev) * min(profile.mean_tokens, _ROUTER_TOKENS)
        work["Router"] = f"up to {router.epochs} epochs on {items:,} items{unsure}", tokens * 2 * _ROUTER_WEIGHTS
    return _plan(profile, work, routed * 20 * _ROUTER_WEIGHTS)  # AdamW's 16 bytes, and the best epoch's copy


def against_cached_prompts(profile: ModelProfile, method: MethodSettings, space: SearchSpace) -> Plan:
    settings = profile.settings
    token = profile.fast and token_values(profile.config, profile.layers) * profile.value_bytes  # in the cache
    most = MICRO_BATCH_TOKENS["fast" if profile.fast else "reference"]
    batch = max(profile.max_tokens, min(most, 4 * settings.train.batch_size * profile.max_tokens))
    # Reading keeps one layer's activations, and the keys and values twice. Hooks keep every layer's for the gradient.
    held = batch * (profile.token_bytes + 2 * token if profile.fast else profile.layers * profile.token_bytes)

    data, last, rates = profile.data, space.epochs[-1], len(space.rates)
    epochs = last + (rates > 1) * math.ceil(TWO_UNTIL * last) + max(0, rates - 2) * math.ceil(ALL_UNTIL * last)
    tokens, room = (data.train + data.dev) * profile.mean_tokens, disk.room(settings, None, disk.CACHE_SHARE)
    cached = min(1, room / (tokens * token)) if token else 0
    # In each epoch the answer's token goes forward and back. What is not cached is read again first.
    reading, stepping = (data.train + data.dev) * profile.item_flops, (2 * data.train + data.dev) * profile.item_flops
    each = (1 - cached) * reading + stepping / profile.mean_tokens if token else reading + stepping
    shown = f"{rates} learning rates ({', '.join(f'{lr:g}' for lr in space.rates)}), about {epochs} epochs in all"
    plan = _plan(profile, {method.name: (shown, cached * reading + method.repeats * epochs * each)}, held)

    short = f"; there is room for {cached:.0%}, and the other prompts are read again in each epoch" * (cached < 1)
    cache = f"about {gib(tokens * token)} on disk for {count(tokens)} tokens, removed afterwards{short}"
    if token:
        plan.work["Cache"] = cache, (1 + method.repeats * epochs) * cached * tokens * token / _DISK_SPEED
    return plan
