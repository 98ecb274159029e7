"""Residual branches that the full-size workloads share, as plain layer dicts."""


class Parts:
    def __init__(self, width, heads):
        self.width, self.heads = width, heads

    def linear(self, source, n_out=None, activation=None):
        return {"class": "linear", "activation": activation, "n_out": n_out or self.width, "from": source}

    def split(self, source):
        return {"class": "split_dims", "axis": "F", "dims": (self.heads, self.width // self.heads), "from": source}

    def embedding(self, source, symbols):
        unit_variance = {"class": "VarianceScaling", "scale": float(symbols)}
        return {
            "symbols": {**self.linear(source), "forward_weights_init": unit_variance},
            "placed": {"class": "positional_encoding", "add_to_input": True, "from": "symbols"},
        }

    def residual(self, net, name, below, source):
        net[f"{name}_norm"] = {"class": "layer_norm", "from": below}
        net[f"{name}_out"] = self.linear(source)
        net[f"{name}_drop"] = {
            "class": "dropout",
            "dropout": 0.1,
            "dropout_noise_shape": {"*": None},
            "from": f"{name}_out",
        }
        net[name] = {"class": "combine", "kind": "add", "n_out": self.width, "from": [below, f"{name}_drop"]}
        return name

    def feed_forward(self, net, name, below, activation="relu"):
        net[f"{name}_wide"] = self.linear(f"{name}_norm", 4 * self.width, activation)
        return self.residual(net, name, below, f"{name}_wide")

    def self_attention(self, net, name, below, causal=False):
        sizes = {"num_heads": self.heads, "total_key_dim": self.width, "n_out": self.width}
        net[f"{name}_att"] = {"class": "self_attention", "attention_left_only": causal, "from": f"{name}_norm", **sizes}
        return self.residual(net, name, below, f"{name}_att")

    def cross_attention(self, outer, net, name, below):
        for role in ("key", "value"):
            outer[f"{name}_{role}"] = self.linear("encoder")
            outer[f"{name}_{role}s"] = self.split(f"{name}_{role}")
        net[f"{name}_query"] = self.linear(f"{name}_norm")
        net[f"{name}_queries"] = self.split(f"{name}_query")
        axes = {"red1": "F", "red2": "F", "var1": "T", "var2": "T?"}
        net[f"{name}_energy"] = {"class": "dot", "from": [f"base:{name}_keys", f"{name}_queries"], **axes}
        factor = (self.width // self.heads) ** -0.5
        net[f"{name}_weights"] = {"class": "softmax_over_spatial", "energy_factor": factor, "from": f"{name}_energy"}
        net[f"{name}_heads"] = {
            "class": "generic_attention",
            "weights": f"{name}_weights",
            "base": f"base:{name}_values",
        }
        net[f"{name}_att"] = {"class": "merge_dims", "axes": "static", "from": f"{name}_heads"}
        return self.residual(net, name, below, f"{name}_att")
