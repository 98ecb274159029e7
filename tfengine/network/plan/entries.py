"""Parse one entry of a layer dict into a node: check its options, and resolve the names in them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from tfengine.config.keys.pretrained import Pretrained
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.initial_outputs import KEYWORDS, LEARNED, ON_ZEROS
from tfengine.network.plan.names import Entry, LayerEntry, LoopEntry, PrevEntry, Scope, StackEntry, StepEntry, path_of
from tfengine.network.plan.nodes import (
    ParamNoise,
    ParsedLayer,
    ParsedLoop,
    ParsedNode,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
    VariableOptions,
)
from tfengine.network.plan.paths import DATA_PREFIX, HELPER
from tfengine.network.plan.reuse_params import Reuse, for_inner_layer, parse_reuse_params
from tfengine.network.plan.syntax import FORMS, LoopOptions, container_of, has_label_chooser
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.network.protocol.layer import AnyLayer, Layer
from tfengine.network.protocol.loss import Loss
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import option_types, parse_nested, parse_options

T = TypeVar("T")
_SHARED_OPTIONS = ["from", *option_types(CommonOptions), *option_types(InputOptions)]


class EntryParser:
    """Parses one entry, and collects the other entries that it names.

    Afterwards, `before` holds those that have to be computed before it, and `later` those that only have to exist.
    """

    def __init__(self, entry: Entry, *, with_losses: bool) -> None:
        self._entry, self._scope, self._registry = entry, entry.scope, entry.scope.registry
        self._with_losses, self._searching = with_losses, bool(entry.scope.search)
        self.before: list[Entry] = []
        self.later: list[Entry] = []

    def parse(self) -> ParsedNode:
        entry = self._entry
        loops = tuple(self._need(loop.loop_entry()) for loop in self._scope.loops)
        node: ParsedNode
        match entry:
            case LayerEntry():
                node = self._parse_layer(entry)
            case LoopEntry():
                node = self._parse_loop(entry.owner)
            case StepEntry():
                node = ParsedStep(path=entry.path, sources=(self._need(entry.of),))
            case PrevEntry():
                node = self._parse_prev(entry.of)
            case StackEntry():
                node = self._parse_stack(entry.of)
        return replace(node, loops=loops, searching=self._searching)

    def _need(self, found: Entry | str) -> str:
        """Record that `found` has to be computed first, and return its path."""
        if isinstance(found, Entry):
            self.before.append(found)
        return path_of(found)

    def _parse_layer(self, entry: LayerEntry) -> ParsedLayer:
        inner, owners = self._scope.child(entry), entry.with_owners()
        layer, input_options, common = self._parse_options(entry)
        refs = self._references(layer)
        batch_norm = self._batch_norm(common, layer)
        mask = self._mask(owners)
        variables = self._variable_options(entry, layer)
        for param, reuse in variables.sources.items():
            if reuse.layer_output:
                refs[f"reuse_params {param}"] = reuse.layer_output
        holds_output = entry.mask is not None
        if holds_output:
            refs |= self._initial_output_refs(entry)
        refs |= self._target_refs(layer, common)
        sources = self._sources(layer, inner)
        loss = self._loss(common)
        return ParsedLayer(
            path=entry.path,
            sources=sources,
            refs=refs,
            layer=layer,
            input_options=input_options,
            common=common,
            variables=variables,
            batch_norm=batch_norm,
            loss=loss,
            target=self._target(layer, common, loss),
            mask=mask,
            holds_output=holds_output,
            is_recomputed=not inner and _is_recomputed(owners),
            in_subnetwork=len(owners) > 1,
        )

    def _parse_options(self, entry: LayerEntry) -> tuple[AnyLayer, InputOptions, CommonOptions]:
        """Check a layer's dict, and split it into the layer's own options and those that the builder handles."""
        options = {key: value for key, value in entry.options.items() if key not in ("class", "from")}
        common_names, class_name = option_types(CommonOptions), entry.options.get("class")
        if container := container_of(entry.options):  # it becomes a copy of the layer "output" inside it
            own = {key: value for key, value in options.items() if key not in _SHARED_OPTIONS}
            parse_options(container.options_class, own, also_known=_SHARED_OPTIONS)
            options, class_name = {key: options[key] for key in common_names if key in options}, "copy"
        cls = self._registry.layer(class_name, also_known=FORMS)
        # A class that declares "dropout" applies it itself. One that declares "n_out" or the like shares it with us.
        own = {key: options[key] for key in option_types(cls) if key in options}
        options = {key: value for key, value in options.items() if key not in own or key in common_names}
        input_options = _pop_options(InputOptions, options) if issubclass(cls, Layer) else InputOptions()
        common = _pop_options(CommonOptions, options)
        return parse_options(cls, own | options, also_known=_SHARED_OPTIONS), input_options, common

    def _references(self, layer: AnyLayer) -> dict[str, str]:
        if isinstance(layer, LabelChooser) and not self._searching:
            return {}
        return {role: self._need(_find(self._scope, name, role)) for role, name in layer.references().items()}

    def _target_refs(self, layer: AnyLayer, common: CommonOptions) -> dict[str, str]:
        """Return the reference "target" of a layer that chooses labels, if it reads the target."""
        in_search = self._searching and bool(self._scope.loops)
        if not (isinstance(layer, LabelChooser) and layer.reads_target(searching=in_search)):
            return {}
        target = _target_name(common)
        if not target:
            raise OptionError("target", "missing. Outside search, a choice takes its labels from the target.")
        return {"target": self._need(_find(self._scope, DATA_PREFIX + target, "target"))}

    def _sources(self, layer: AnyLayer, inner: Scope | None) -> tuple[str, ...]:
        scope = self._scope
        if inner:
            return (self._need(scope.stack_if_inside_loop(_find(inner, "output", "unit"))),)
        if not layer.reads_sources(searching=self._searching):
            return ()
        find = _find_state_owner if isinstance(layer, ReadsState) else _find
        return tuple(self._need(find(scope, name, "from")) for name in scope.source_names(self._entry.options))

    def _mask(self, owners: list[LayerEntry]) -> str | None:
        """Return the mask of the innermost masked computation around the layer, within the same loop."""
        for owner in owners:
            if owner.mask and owner.scope.loops == self._scope.loops:
                return self._need(_find(owner.scope, owner.mask, "mask"))
        return None

    def _target(self, layer: AnyLayer, common: CommonOptions, loss: Loss | None) -> str | None:
        """Return the layer's target, if its loss or its size needs one."""
        takes_loss = loss is not None and self._with_losses
        if takes_loss and self._scope.loops:  # the loss is taken after the loop, by the node that stacks the layer
            stack = self._scope.outermost.stack_if_inside_loop(self._entry)
            assert isinstance(stack, Entry)
            self.later.append(stack)
            takes_loss = False
        takes_size = layer.makes_features and common.n_out is None and common.out_dim is None
        if not (takes_size or takes_loss):
            return None
        target = _find_target(self._entry, common, loss)
        return self._need(target) if target else None

    def _variable_options(self, entry: LayerEntry, layer: AnyLayer) -> VariableOptions:
        owners = entry.with_owners()
        return VariableOptions(
            prefix=entry.variable_prefix + (layer.variable_scope if entry.name_scope is None else ""),
            loop_prefix=entry.variable_prefix,
            sources=self._param_sources(owners, layer),
            trainable=all(_is_trainable(owner) for owner in owners),
            l2=sum(owner.options.get("L2") or 0.0 for owner in owners),
            noise=_param_noise(owners),
            shares_by_name=any(HELPER in owner.name or owner.scope.extra for owner in owners),
            has_name_scope=any(owner.name_scope is not None for owner in owners),
            pretrained=_pretrained(owners[1:]),
        )

    def _param_sources(self, owners: list[LayerEntry], layer: AnyLayer) -> dict[str, Reuse]:
        """Resolve "reuse_params" of the layer or, if it has none, of the innermost sub-network or loop that has it."""
        owner = next((owner for owner in owners if owner.options.get("reuse_params")), None)
        if owner is None:
            return {}
        sources = parse_reuse_params(owner.options["reuse_params"])
        if owner is not self._entry:
            sources = for_inner_layer(sources, self._entry.path.removeprefix(f"{owner.path}/"), layer.variable_scope)
        resolved = {}
        for param, reuse in sources.items():
            lender, output = reuse.reuse_layer, reuse.layer_output
            if lender:
                try:
                    found = _find(owner.scope, lender, "reuse_params", stack=False)
                except OptionError:
                    if owner is self._entry:
                        raise
                    found = owner.scope.prefix + lender  # a layer needs a twin only if it has parameters
                if isinstance(found, Entry):
                    self.later.append(found)
                lender = path_of(found)
            if output:
                output = self._need(_find(owner.scope, output, "reuse_params"))
            resolved[param] = replace(reuse, reuse_layer=lender, layer_output=output)
        return resolved

    def _loss(self, common: CommonOptions) -> Loss | None:
        if not common.loss or (self._searching and common.loss_only_on_non_search):
            return None
        cls, options = self._registry.loss(common.loss), dict(common.loss_opts or {})
        if common.loss_scale not in (None, 1.0):
            if options.get("scale", common.loss_scale) != common.loss_scale:
                raise OptionError("loss_scale", 'contradicts "scale" in "loss_opts". Keep one of them.')
            options["scale"] = common.loss_scale
        return parse_nested("loss_opts", cls, options)

    def _batch_norm(self, common: CommonOptions, layer: AnyLayer) -> AnyLayer | None:
        if not common.batch_norm:
            return None
        if common.loss and layer.ends_in_softmax():
            raise OptionError("batch_norm", "would spoil the probabilities for the loss. Apply it before the softmax.")
        options = common.batch_norm if isinstance(common.batch_norm, Mapping) else {}
        return parse_nested("batch_norm", self._registry.layers["batch_norm"], options)

    def _parse_prev(self, of: Entry) -> ParsedPrev:
        self.later.append(of)
        initial_output = _read_options(CommonOptions, of).initial_output
        refs = self._initial_output_refs(of)
        return ParsedPrev(path=self._entry.path, of=of.path, initial_output=initial_output, refs=refs)

    def _initial_output_refs(self, of: Entry) -> dict[str, str]:
        """Return the reference "initial_output", if that option of `of` names a layer."""
        initial = _read_options(CommonOptions, of).initial_output
        names_layer = initial in (LEARNED, ON_ZEROS) and initial in of.scope.layers
        if not isinstance(initial, str) or (initial in KEYWORDS and not names_layer):
            return {}
        return {"initial_output": self._need(_find(of.scope, initial, "initial_output"))}

    def _parse_stack(self, of: Entry) -> ParsedStack:
        source, loop = self._need(of), self._need(of.scope.loops[-1].loop_entry())
        node = ParsedStack(path=self._entry.path, sources=(source,), loop=loop)
        common = _read_options(CommonOptions, of)
        loss = self._loss(common) if self._with_losses else None
        if loss is None:
            return node
        if self._scope.loops:
            raise OptionError("loss", "is not supported in a loop inside a loop. Move it to a layer further out.")
        target = _find_target(of, common, loss)
        if target is None:
            return replace(node, loss=loss)
        return replace(node, loss=loss, target=self._need(self._scope.stack_if_inside_loop(target)))

    def _parse_loop(self, owner: LayerEntry) -> ParsedLoop:
        scope, inner = self._scope, self._scope.child(owner)
        assert inner
        options = _read_options(LoopOptions, owner)
        target = options.size_target or _target_name(_read_options(CommonOptions, owner))
        searches = self._searching and has_label_chooser(options.unit, self._registry)
        # A free search decides its own lengths. Any other loop with a target makes as many steps as the target has.
        is_free_search = searches and scope.search != "along target" and not (options.cheating or options.size_target)
        follows_target = bool(target) and not is_free_search
        driver: Entry | str | None = None
        if sources := scope.source_names(owner.options):
            driver = inner.input_entry("source", sources)
        elif follows_target:
            driver = _find(scope, DATA_PREFIX + target, "target")
        end = inner.entry("end") if "end" in inner.layers and not follows_target else None
        if not driver and options.max_seq_len is None:
            raise OptionError(
                "max_seq_len",
                "missing, and the loop has no sequence to run along. Set a limit, such as 100 or "
                "\"max_len_from('base:encoder') * 2\".",
            )
        if searches and scope.loops:
            raise UserError("a search inside another loop is not supported.")
        if end:
            self.later.append(end)
        hoists = options.optimize_move_layers_out
        if hoists is None:
            hoists = scope.settings.optimize_move_layers_out
        driver_path = self._need(driver) if driver else None
        loop = ParsedLoop(
            path=self._entry.path,
            sources=(driver_path,) if driver_path else (),
            driver=driver_path,
            end=end.path if end else None,
            max_seq_len=options.max_seq_len,
            include_eos=options.include_eos,
            hoists=hoists,
            searches=searches,
            passes_gradients=options.back_prop is not False,
        )
        if not loop.is_open:
            return loop
        names = re.findall(r"""max_len_from\(['"](.+?)['"]\)""", str(options.max_seq_len))
        refs = {name: self._need(_find(scope, name.removeprefix("base:"), "max_seq_len")) for name in names}
        return replace(loop, refs=refs)


def _pop_options(cls: type[T], options: dict[str, Any]) -> T:
    """Remove the options that the dataclass `cls` declares from `options`, and return them parsed."""
    return parse_options(cls, {key: options.pop(key) for key in option_types(cls) if key in options})  # type: ignore[arg-type]


def _read_options(cls: type[T], entry: Entry) -> T:
    """Return those of the entry's options that the dataclass `cls` declares, parsed."""
    return _pop_options(cls, dict(entry.options))


def _find(scope: Scope, name: str, option: str, *, stack: bool = True) -> Entry | str:
    """Look up a name that `option` holds, and name that option if the lookup fails."""
    try:
        return scope.find(name) if stack else scope.locate(name)
    except (NetworkError, OptionError):
        raise
    except UserError as error:
        raise OptionError(option, str(error)) from None


def _find_state_owner(scope: Scope, name: str, option: str) -> Entry | str:
    """Look up a layer whose state is read. A sub-network has the state of its layer "output"."""
    found = _find(scope, name, option)
    layer = found.of if isinstance(found, PrevEntry) else found
    if isinstance(layer, LayerEntry) and container_of(layer.options) and not layer.is_loop:
        return _find_state_owner(scope, f"{name}/output", option)
    return found


def _is_trainable(entry: LayerEntry) -> bool:
    return bool(entry.options.get("trainable", True) and entry.scope.layers.get("#trainable", True))


def _param_noise(owners: list[LayerEntry]) -> ParamNoise:
    """Return each option of the noise as the innermost owner gives it or, if none does, as the config's key does."""
    found = {}
    for name in option_types(ParamNoise):
        given = [*(owner.options.get(name) for owner in owners), getattr(owners[0].scope.settings, name)]
        found[name] = next((value for value in given if value is not None), 0)
    return parse_options(ParamNoise, found)


def _is_recomputed(owners: list[LayerEntry]) -> bool:
    """Return whether the first entry is recomputed in the backward pass, by its own option or by an owner's.

    A sub-network's option applies to all layers in it except its output, from which later layers are recomputed.
    """
    if owners[0].options.get("recompute"):
        return True
    for depth, owner in enumerate(owners):
        if owner.options.get("recompute") and any(inside.name != "output" for inside in owners[:depth]):
            return True
    return False


def _pretrained(owners: list[LayerEntry]) -> Pretrained | None:
    """Return the option "load_on_init" of the innermost owner that has it."""
    for owner in owners:
        if given := owner.options.get("load_on_init"):
            options = {"filename": given} if isinstance(given, str) else given
            return parse_nested("load_on_init", Pretrained, {"params_prefix": owner.variable_prefix, **options})
    return None


def _target_name(common: CommonOptions) -> str:
    """Return the option "target" as one name, which is empty if there is none."""
    if isinstance(common.target, tuple) and len(common.target) > 1:
        raise OptionError("target", "several targets are not supported. Give each a layer of its own.")
    return "".join(common.target or ())


def _find_target(entry: Entry, common: CommonOptions, loss: Loss | None) -> Entry | str | None:
    """Look up a layer's target. A key of extern_data is the whole sequence, even for a layer in a loop."""
    scope, name = entry.scope, _target_name(common)
    if not name:
        if not (loss and loss.needs_target):
            return None
        name = scope.settings.target
    is_layer = name in scope.layers and name != entry.name and name not in scope.extern_data
    if is_layer or (":" in name and not name.startswith(DATA_PREFIX)):
        return _find(scope, name.removeprefix("layer:"), "target")
    return _find(scope.outermost, DATA_PREFIX + name.removeprefix(DATA_PREFIX), "target")
