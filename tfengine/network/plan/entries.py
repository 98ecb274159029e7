"""Check one entry of a layer dict, and resolve the names in it."""

import builtins
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from tfengine.config.keys.pretrained import Pretrained
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.names import DATA_PREFIX, Entry, Scope, path_of
from tfengine.network.plan.nodes import Loop, ParsedNode
from tfengine.network.plan.rewrites import HELPER
from tfengine.network.protocol.expressions import free_names
from tfengine.network.protocol.layer import AnyLayer, Layer
from tfengine.network.protocol.loss import Loss
from tfengine.network.protocol.registry import Registry
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import option_types, parse_nested, parse_options

T = TypeVar("T")
_SHARED_OPTIONS = ["from", *option_types(CommonOptions), *option_types(InputOptions)]


@dataclass(frozen=True, kw_only=True)
class SubnetworkOptions:
    """A dict of layers, whose "output" is this layer's. Inside, "data" is its input and "base:<name>" a layer outside.

    Without `concat_sources`, its inputs are "data:0" and so on. `load_on_init` names a checkpoint of the sub-network
    alone, such as a language model, which supplies the variables that the model's own checkpoint lacks.
    """

    subnetwork: Mapping[str, Any]
    concat_sources: bool = True
    load_on_init: str | Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class LoopOptions:
    unit: Mapping[str, Any]
    max_seq_len: int | str | None = None
    include_eos: bool = False
    optimize_move_layers_out: bool | None = None
    direction: Literal[1] | None = None
    cheating: bool | Literal["exclusive"] | None = False
    size_target: str | None = None
    back_prop: bool | None = None

    def __post_init__(self) -> None:
        names = free_names(self.max_seq_len, "max_seq_len") if isinstance(self.max_seq_len, str) else set()
        if unknown := names - {"max_len_from", "tf", *vars(builtins)}:
            raise OptionError("max_seq_len", f'the name "{min(unknown)}" is unknown. Use max_len_from and tf.')


class EntryParser:
    """Afterwards, `before` holds the entries that this one needs first, and `later` others that have to exist."""

    def __init__(self, entry: Entry, registry: Registry, *, with_losses: bool) -> None:
        self._entry, self._scope, self._registry = entry, entry.scope, registry
        self._with_losses, self._search = with_losses, bool(entry.scope.search)
        self.before: list[Entry] = []
        self.later: list[Entry] = []

    def parse(self) -> ParsedNode:
        entry = self._entry
        node = ParsedNode(
            path=entry.path,
            kind=entry.kind,
            loops=tuple(self._need(loop.extent()) for loop in self._scope.loops),
            searching=self._search,
        )
        if entry.of is None:
            return self._layer(node)
        if entry.kind == "step":
            return replace(node, sources=(self._need(entry.of),), extent=node.loops[-1])
        assert isinstance(entry.of, Entry)
        if entry.kind == "prev":
            self.later.append(entry.of)
            return self._with_initial_output(replace(node, delayed=entry.of.path), entry.of)
        return self._loop(node, entry.of) if entry.kind == "loop" else self._stack(node, entry.of)

    def _need(self, found: Entry | str) -> str:
        if isinstance(found, Entry):
            self.before.append(found)
        return path_of(found)

    def _layer(self, node: ParsedNode) -> ParsedNode:
        entry, scope = self._entry, self._scope
        options = {key: value for key, value in entry.options.items() if key not in ("class", "from")}
        inner = scope.child(entry)
        if inner:  # its value is that of its "output" layer
            own = {key: value for key, value in options.items() if key not in _SHARED_OPTIONS}
            parse_options(LoopOptions if entry.is_loop else SubnetworkOptions, own, also_known=_SHARED_OPTIONS)
            options = {key: options[key] for key in option_types(CommonOptions) if key in options}
        cls = self._registry.layer("copy" if inner else entry.options.get("class"))
        # A class that declares "dropout" does its own. One that declares "n_out" or the like shares it with us.
        own = {key: options[key] for key in option_types(cls) if key in options}
        options = {key: value for key, value in options.items() if key not in own or key in option_types(CommonOptions)}
        input_options = _take(InputOptions, options) if issubclass(cls, Layer) else InputOptions()
        common = _take(CommonOptions, options)
        layer = parse_options(cls, own | options, also_known=_SHARED_OPTIONS)
        owners = list(entry.with_owners())
        masked = next((owner for owner in owners if owner.mask and owner.scope.loops == scope.loops), None)
        node = replace(
            node,
            layer=layer,
            input_options=input_options,
            common=common,
            refs={role: self._need(_find(scope, name, role)) for role, name in self._references(layer).items()},
            batch_norm=self._batch_norm(common, layer),
            mask=self._need(_find(masked.scope, masked.mask, "mask")) if masked and masked.mask else None,
            holds_output=entry.mask is not None,
            variable_prefix=entry.variable_prefix + layer.variable_scope,
            shared_params=self._shared_params(common.reuse_params),
            trainable=all(o.options.get("trainable", True) and o.scope.layers.get("#trainable", True) for o in owners),
            l2=sum(owner.options.get("L2") or 0.0 for owner in owners),
            is_recomputed=not inner and _is_recomputed(owners),
            in_subnetwork=len(owners) > 1,
            is_copy=any(HELPER in owner.name or owner.scope.extra for owner in owners),
            pretrained=next(filter(None, map(_pretrained, owners[1:])), None),
        )
        node = self._with_initial_output(node, entry) if node.holds_output else node
        return self._with_target(self._with_sources(node, layer, inner), layer)

    def _references(self, layer: AnyLayer) -> dict[str, str]:
        return {} if isinstance(layer, LabelChooser) and not self._search else layer.references()

    def _with_sources(self, node: ParsedNode, layer: AnyLayer, inner: Scope | None) -> ParsedNode:
        scope = self._scope
        if inner:
            return replace(node, sources=(self._need(scope.reach(_find(inner, "output", "unit"))),))
        if isinstance(layer, LabelChooser) and layer.reads_target(searching=self._search and bool(scope.loops)):
            if not (target := _target_name(node.common)):
                raise OptionError("target", "missing. Outside search, a choice takes its labels from the target.")
            node = replace(node, refs={"target": self._need(_find(scope, DATA_PREFIX + target, "target"))})
        if not layer.reads_sources(searching=self._search):
            return node
        names = scope.source_names(self._entry.options)
        return replace(node, sources=tuple(self._need(_find(scope, name, "from")) for name in names))

    def _with_target(self, node: ParsedNode, layer: AnyLayer) -> ParsedNode:
        """The loss of a layer in a loop is taken after the loop, by the node that stacks it."""
        loss, common = self._loss(node.common), node.common
        if loss and self._with_losses and node.loops:
            stacked = _outermost(self._scope).reach(self._entry)
            self.later += [stacked] if isinstance(stacked, Entry) else []
        takes_size = layer.makes_features and common.n_out is None and common.out_dim is None
        is_needed = takes_size or (loss and self._with_losses and not node.loops)
        target = _find_target(self._entry, common, loss) if is_needed else None
        return replace(node, loss=loss, target=self._need(target) if target else None)

    def _stack(self, node: ParsedNode, inner: Entry) -> ParsedNode:
        node = replace(node, sources=(self._need(inner),), extent=self._need(inner.scope.loops[-1].extent()))
        common = _take(CommonOptions, dict(inner.options))
        if not (self._with_losses and (loss := self._loss(common))):
            return node
        if node.loops:
            raise OptionError("loss", "is not supported in a loop inside a loop. Move it to a layer further out.")
        target = _find_target(inner, common, loss)
        return replace(node, loss=loss, target=self._need(self._scope.reach(target)) if target else None)

    def _loop(self, node: ParsedNode, owner: Entry) -> ParsedNode:
        scope, inner = self._scope, self._scope.child(owner)
        assert inner
        options = _take(LoopOptions, dict(owner.options))
        target = options.size_target or _target_name(_take(CommonOptions, dict(owner.options)))
        searches, sources = (
            self._search and has_label_chooser(options.unit, self._registry),
            scope.source_names(owner.options),
        )
        driver: Entry | str | None = inner.input("source", sources) if sources else None
        is_free = searches and scope.search != "along target" and not (options.cheating or options.size_target)
        if not driver and target and not is_free:
            driver = _find(scope, DATA_PREFIX + target, "target")
        end = inner.entry("end") if "end" in inner.layers and (is_free or not target) else None
        if not driver and options.max_seq_len is None:
            raise OptionError(
                "max_seq_len",
                "missing, and the loop has no sequence to run along. Set a limit, such as 100 or "
                "\"max_len_from('base:encoder') * 2\".",
            )
        if searches and node.loops:
            raise UserError("a search inside another loop is not supported.")
        self.later += [end] if end else []
        hoists = (
            scope.settings.optimize_move_layers_out
            if options.optimize_move_layers_out is None
            else options.optimize_move_layers_out
        )
        loop = Loop(
            driver=self._need(driver) if driver else None,
            end=end.path if end else None,
            max_seq_len=options.max_seq_len,
            include_eos=options.include_eos,
            hoists=hoists,
            searches=searches,
            passes_gradients=options.back_prop is not False,
        )
        measured = re.findall(r"""max_len_from\(['"](.+?)['"]\)""", str(options.max_seq_len)) if loop.is_open else []
        refs = {name: self._need(_find(scope, name.removeprefix("base:"), "max_seq_len")) for name in measured}
        return replace(node, loop=loop, sources=(loop.driver,) if loop.driver else (), refs=refs)

    def _with_initial_output(self, node: ParsedNode, of: Entry) -> ParsedNode:
        initial = _take(CommonOptions, dict(of.options)).initial_output
        node = replace(node, common=replace(node.common, initial_output=initial))
        if not isinstance(initial, str) or initial in ("zeros", "ones"):
            return node
        if initial in ("var", "apply(0)") and initial not in of.scope.layers:
            raise NetworkError(
                f'layer "{of.path}", option "initial_output": "{initial}" is not supported. Compute the value outside '
                'the loop, with a "variable" layer say, and give its name as "base:<name>".',
                layer=of.path,
                option="initial_output",
            )
        return replace(
            node, refs={**node.refs, "initial_output": self._need(_find(of.scope, initial, "initial_output"))}
        )

    def _shared_params(self, reuse: str | Mapping[str, Any] | None) -> dict[str, str]:
        names: dict[str, Any] = {"*": reuse} if reuse else {}
        if isinstance(reuse, Mapping):
            names = {"*": reuse} if "map" not in reuse or len(reuse) > 1 else dict(reuse["map"])
        shared = {}
        for param, given in names.items():
            name = given["reuse_layer"] if isinstance(given, Mapping) and list(given) == ["reuse_layer"] else given
            if name is not None and not isinstance(name, str):
                raise OptionError("reuse_params", 'give a layer, or {"map": {"W": {"reuse_layer": LAYER}, "b": None}}.')
            if name and isinstance(found := _find(self._scope, name, "reuse_params", as_it_is=True), Entry):
                self.later.append(found)
                shared[param] = found.path
        return shared

    def _loss(self, common: CommonOptions) -> Loss | None:
        if not common.loss or (self._search and common.loss_only_on_non_search):
            return None
        cls, options = self._registry.loss(common.loss), dict(common.loss_opts or {})
        if common.loss_scale not in (None, 1.0) and options.setdefault("scale", common.loss_scale) != common.loss_scale:
            raise OptionError("loss_scale", 'contradicts "scale" in "loss_opts". Keep one of them.')
        return parse_nested("loss_opts", cls, options)

    def _batch_norm(self, common: CommonOptions, layer: AnyLayer) -> AnyLayer | None:
        if not common.batch_norm:
            return None
        if common.loss and layer.ends_in_softmax():
            raise OptionError("batch_norm", "would spoil the probabilities for the loss. Apply it before the softmax.")
        options = common.batch_norm if isinstance(common.batch_norm, Mapping) else {}
        return parse_nested("batch_norm", self._registry.layers["batch_norm"], options)


def _take(cls: type[T], options: dict[str, Any]) -> T:
    return parse_options(cls, {key: options.pop(key) for key in option_types(cls) if key in options})  # type: ignore[arg-type]


def _find(scope: Scope, name: str, option: str, *, as_it_is: bool = False) -> Entry | str:
    try:
        return scope.locate(name) if as_it_is else scope.find(name)
    except (NetworkError, OptionError):
        raise
    except UserError as error:
        raise OptionError(option, str(error)) from None


def _is_recomputed(owners: list[Entry]) -> bool:
    """On a sub-network, the option holds for all in it but its output, from which what follows is computed again."""
    return any(
        owner.options.get("recompute") and (depth == 0 or any(within.name != "output" for within in owners[:depth]))
        for depth, owner in enumerate(owners)
    )


def _pretrained(owner: Entry) -> Pretrained | None:
    if not (given := owner.options.get("load_on_init")):
        return None
    options = {"filename": given} if isinstance(given, str) else given
    return parse_nested("load_on_init", Pretrained, {"params_prefix": owner.variable_prefix, **options})


def _outermost(scope: Scope) -> Scope:
    return _outermost(scope.owner.scope) if scope.owner else scope


def _target_name(common: CommonOptions) -> str:
    if isinstance(common.target, tuple) and len(common.target) > 1:
        raise OptionError("target", "several targets are not supported. Give each a layer of its own.")
    return "".join(common.target or ())


def _find_target(entry: Entry, common: CommonOptions, loss: Loss | None) -> Entry | str | None:
    """A key of extern_data is the whole sequence, also for a layer in a loop."""
    scope = entry.scope
    name = _target_name(common) or (scope.settings.target if loss and loss.needs_target else None)
    if name is None:
        return None
    is_layer = name in scope.layers and name != entry.name and name not in scope.extern_data
    if is_layer or (":" in name and not name.startswith(DATA_PREFIX)):
        return _find(scope, name.removeprefix("layer:"), "target")
    return _find(_outermost(scope), DATA_PREFIX + name.removeprefix(DATA_PREFIX), "target")


def has_label_chooser(options: Any, registry: Registry) -> bool:
    """Return whether a dict of layers, or any dict inside it, has a layer that chooses labels."""
    if not isinstance(options, Mapping):
        return False
    if registry.layer_is(options.get("class"), LabelChooser):
        return True
    return any(has_label_chooser(value, registry) for value in options.values())
