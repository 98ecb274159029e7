"""Parse one entry of a layer dict into a node: check its options, and resolve the names in them."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from tfengine.config.keys.pretrained import Pretrained
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.loops.initial_outputs import KEYWORDS, LEARNED, ON_ZEROS
from tfengine.network.plan.nodes import (
    ParamNoise,
    ParsedLast,
    ParsedLayer,
    ParsedLoop,
    ParsedNode,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
    VariableOptions,
)
from tfengine.network.plan.parse.loop_extents import extent_of
from tfengine.network.plan.parse.names import (
    Entry,
    LastEntry,
    LayerEntry,
    LoopEntry,
    PrevEntry,
    Scope,
    StackEntry,
    StepEntry,
    path_of,
)
from tfengine.network.plan.parse.syntax import FORMS, LoopOptions, container_of, has_search
from tfengine.network.plan.paths import DATA_PREFIX, HELPER, layer_path, name_of_target, prev_path
from tfengine.network.plan.reuse_params import Reuse, for_inner_layer, parse_reuse_params
from tfengine.network.protocol.capabilities import ReadsState, UpdatesVariables
from tfengine.network.protocol.layer import AnyLayer, Layer
from tfengine.network.protocol.loss import Loss
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import check_option, option_types, parse_nested, parse_options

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
                node = ParsedStep(path=entry.path, sources=(self._need(entry.of),), axis=entry.axis)
            case PrevEntry():
                node = self._parse_prev(entry.of)
            case StackEntry():
                node = self._parse_stack(entry.of)
            case LastEntry():
                node = self._parse_last(entry.of)
        return replace(node, loops=loops, searching=self._searching)

    def _need(self, found: Entry | str) -> str:
        """Record that `found` has to be computed first, and return its path."""
        if isinstance(found, Entry):
            self.before.append(found)
        return path_of(found)

    def _parse_layer(self, entry: LayerEntry) -> ParsedLayer:
        inner, owners = self._scope.child(entry), entry.with_owners()
        layer, input_options, common = self._parse_options(entry)
        if isinstance(layer, LabelChooser):
            layer = layer.with_default_search(self._searching)
            self._searching = _in_search(self._scope)
        refs = self._references(layer)
        batch_norm = self._batch_norm(common, layer)
        masks = self._masks(owners)
        variables = self._variable_options(entry, layer)
        for param, reuse in variables.sources.items():
            if reuse.layer_output:
                refs[f"reuse_params {param}"] = reuse.layer_output
        branches = {}
        if isinstance(layer, UpdatesVariables) or batch_norm:
            for depth, owner in enumerate(owners):
                if owner.wiring.branch:
                    condition, branches[f"condition {depth}"] = owner.wiring.branch
                    refs[f"condition {depth}"] = self._need(_find(owner.scope, condition, "condition"))
        if masks:  # it may have to hold its output
            refs |= self._initial_output_refs(entry)
        refs |= self._target_refs(layer, common)
        if common.size_target and not entry.is_loop:
            size_target = _find(self._scope.outermost, DATA_PREFIX + common.size_target, "size_target")
            if self._with_losses and layer.runs_users_code and not self._scope.loops:
                refs["size_target"] = self._need(size_target)
        sources = self._sources(entry, layer, inner)
        loss = self._loss(common, self._scope)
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
            loss_refs=self._loss_refs(loss, self._scope),
            target=self._target(layer, common, loss),
            masks=masks,
            branches=branches,
            runs_before=_loop_to_leave(owners),
            holds_output=entry.wiring.mask is not None,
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
            options = _without_inner_loss_scale(entry, options)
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
        return {role: self._read(name, role) for role, name in layer.references().items()}

    def _target_refs(self, layer: AnyLayer, common: CommonOptions) -> dict[str, str]:
        """Return the reference "target" of a layer that chooses labels, if it reads the target."""
        if not (isinstance(layer, LabelChooser) and layer.reads_target(searching=self._searching)):
            return {}
        target = _target_name(common)
        if not target:
            raise OptionError("target", "missing. Outside search, a choice takes its labels from the target.")
        return {"target": self._need(_find(self._scope, name_of_target(target), "target"))}

    def _sources(self, entry: LayerEntry, layer: AnyLayer, inner: Scope | None) -> tuple[str, ...]:
        scope = self._scope
        if inner:
            return (self._need(scope.stack_if_inside_loop(_find(inner, "output", "unit"))),)
        if entry.source:
            return (self._need(self._selected(entry.source)),)
        if layer.sources_are_optional and "from" not in entry.options:
            return ()
        if not layer.reads_sources(searching=self._searching):
            return ()
        names = scope.source_names(entry.options)
        if isinstance(layer, ReadsState):
            return tuple(self._need(_find_state_owner(scope, name, "from")) for name in names)
        if not entry.wiring.unstacks:
            return tuple(self._read(name, "from") for name in names)
        if len(names) != 1:
            raise OptionError("from", "needs one source: the sequence to read by steps.")
        sequence, axis = _find(scope, names[0], "from"), entry.wiring.unstack_axis
        return (self._need(StepEntry(f"{entry.path}{HELPER}step", {}, scope, sequence, axis)),)

    def _read(self, name: str, option: str) -> str:
        """Look up a layer whose value is needed, and return the path of the node that gives it."""
        return self._need(self._selected(_find(self._scope, name, option)))

    def _selected(self, found: Entry | str) -> Entry | str:
        """If this layer is in a masked unit outside loops and `found` is not, return its selected frames."""
        owners = self._entry.with_owners() if isinstance(self._entry, LayerEntry) else []
        unit, path = next((owner for owner in owners if owner.wiring.selection), None), path_of(found)
        if not (unit and unit.wiring.selection) or path.startswith(unit.path + HELPER):
            return found
        if layer_path(path).startswith(f"{unit.path}/"):
            return found
        return LayerEntry(f"{unit.path}{HELPER}chosen:{path}", unit.wiring.selection, unit.scope, source=found)

    def _masks(self, owners: list[LayerEntry]) -> tuple[str, ...]:
        """Return the masks of the masked computations around the layer, within the same loop."""
        masked = [owner for owner in owners if owner.scope.loops == self._scope.loops]
        return tuple(self._need(_find(owner.scope, owner.wiring.mask, "mask")) for owner in masked if owner.wiring.mask)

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
            updater_opts=_innermost(owners, "updater_opts") or {},
            importer=_innermost(owners, "custom_param_importer"),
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

    def _loss(self, common: CommonOptions, scope: Scope) -> Loss | None:
        """Return the loss of a layer in `scope`, with the scales of the loops and sub-networks around it."""
        if not common.loss or (self._searching and common.loss_only_on_non_search):
            return None
        owners = scope.owner.with_owners() if scope.owner else []
        cls, options = self._registry.loss(common.loss), dict(common.loss_opts or {})
        if common.loss_scale not in (None, 1.0):
            if options.get("scale", common.loss_scale) != common.loss_scale:
                raise OptionError("loss_scale", 'contradicts "scale" in "loss_opts". Keep one of them.')
            options["scale"] = common.loss_scale
        loss = parse_nested("loss_opts", cls, options)
        loss = replace(loss, scale=loss.scale * math.prod(map(_inner_loss_scale, owners)))
        if loss.custom_norm_factor is not None and (loss.custom_norm_factor <= 0 or loss.custom_inv_norm_factor):
            raise OptionError("loss_opts", '"custom_norm_factor" has to be positive, and excludes its inverse.')
        return loss

    def _loss_refs(self, loss: Loss | None, scope: Scope) -> dict[str, str]:
        """Return the nodes that a loss reads, if this node takes it. `scope` is that of the layer that names it."""
        if loss is None or not self._with_losses or self._scope.loops:
            return {}
        refs = {}
        for role, name in loss.references().items():
            found = self._scope.stack_if_inside_loop(_find(scope, name, "loss_opts"))
            if isinstance(found, Entry):
                self.later.append(found)
            refs[role] = path_of(found)
        return refs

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
        while isinstance(of, StackEntry):  # the loss of a layer in an inner loop is taken after the outermost one
            of = of.of
        common = _read_options(CommonOptions, of)
        loss = self._loss(common, of.scope) if self._with_losses and not self._scope.loops else None
        if loss is None:
            return node
        node = replace(node, loss_refs=self._loss_refs(loss, of.scope))
        target = _find_target(of, common, loss)
        if target is None:
            return replace(node, loss=loss)
        return replace(node, loss=loss, target=self._need(self._scope.stack_if_inside_loop(target)))

    def _parse_last(self, of: Entry) -> ParsedLast:
        source, loop = self._need(of), self._need(of.scope.loops[-1].loop_entry())
        refs = {}
        if of.options.get("initial_output") is not None:
            refs["prev"] = self._need(PrevEntry(prev_path(of.path), {}, of.scope, of))
        return ParsedLast(path=self._entry.path, sources=(source,), refs=refs, loop=loop)

    def _parse_loop(self, owner: LayerEntry) -> ParsedLoop:
        scope, inner = self._scope, self._scope.child(owner)
        assert inner
        options, targets = _read_options(LoopOptions, owner), _read_options(CommonOptions, owner).target or ""
        target = targets if isinstance(targets, str) else targets[0]
        extent = extent_of(inner, options, target, _find, with_losses=self._with_losses)
        if extent.end:
            self.later.append(extent.end)
        hoists = options.optimize_move_layers_out
        if hoists is None:
            hoists = scope.settings.optimize_move_layers_out
        driver = self._need(extent.driver) if extent.driver else None
        loop = ParsedLoop(
            path=self._entry.path,
            sources=(driver,) if driver else (),
            driver=driver,
            axis=extent.axis,
            end=extent.end.path if extent.end else None,
            max_seq_len=options.max_seq_len,
            include_eos=options.include_eos,
            backwards=options.direction == -1,
            hoists=hoists,
            searches=extent.searches,
            passes_gradients=options.back_prop is not False,
        )
        if not loop.is_open:
            return loop
        if options.max_seq_len_via:
            limit = self._need(_find(scope, options.max_seq_len_via, "max_seq_len_via"))
            return replace(loop, refs={"max_seq_len_via": limit})
        names = re.findall(r"""max_len_from\(['"](.+?)['"]\)""", str(options.max_seq_len))
        refs = {name: self._need(_find(scope, name.removeprefix("base:"), "max_seq_len")) for name in names}
        return replace(loop, refs=refs)


def _pop_options(cls: type[T], options: dict[str, Any]) -> T:
    """Remove the options that the dataclass `cls` declares from `options`, and return them parsed."""
    return parse_options(cls, {key: options.pop(key) for key in option_types(cls) if key in options})  # type: ignore[arg-type]


def _read_options(cls: type[T], entry: Entry) -> T:
    """Return those of the entry's options that the dataclass `cls` declares, parsed."""
    return _pop_options(cls, _without_inner_loss_scale(entry, entry.options))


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


def _in_search(scope: Scope) -> bool:
    """Return whether the innermost loop around `scope` searches."""
    return bool(scope.loops) and has_search(scope.loops[-1].layers, scope.registry, by_default=bool(scope.search))


def _loop_to_leave(owners: list[LayerEntry]) -> str | None:
    """Return the loop in which the first entry stands, if it or an owner runs once on whole sequences."""
    return next((owner.scope.loops[-1].loop_entry().path for owner in owners if owner.wiring.runs_once), None)


def _innermost(owners: list[LayerEntry], option: str) -> Any:
    """Return a common option as the innermost entry that sets it has it, parsed. None if none does."""
    setter = next((owner for owner in owners if owner.options.get(option)), None)
    return check_option(option, setter.options[option], option_types(CommonOptions)[option]) if setter else None


def _is_trainable(entry: LayerEntry) -> bool:
    return bool(entry.options.get("trainable", True) and entry.scope.layers.get("#trainable", True))


def _param_noise(owners: list[LayerEntry]) -> ParamNoise:
    """Return each option of the noise as the innermost owner gives it or, if none does, as the config's key does."""
    found = {}
    for name in option_types(ParamNoise):
        given = [*(owner.options.get(name) for owner in owners), getattr(owners[0].scope.settings, name)]
        found[name] = next((value for value in given if value is not None), 0)
    return parse_options(ParamNoise, found)


def _inner_loss_scale(owner: Entry) -> float:
    """Return the factor on the losses inside a loop or sub-network: its "loss_scale", unless it has a loss itself."""
    if not container_of(owner.options) or owner.options.get("loss") or owner.options.get("loss_scale") is None:
        return 1.0
    return check_option("loss_scale", owner.options["loss_scale"], float)


def _without_inner_loss_scale(entry: Entry, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` without a "loss_scale" that belongs to the losses inside the entry."""
    is_inner = container_of(entry.options) and not options.get("loss")
    return {key: value for key, value in options.items() if not (is_inner and key == "loss_scale")}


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
        raise OptionError("target", "several targets are for a loop, or a choice with several sources. Give one.")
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
