"""Random programs as Python source. A seed decides everything, the arguments' values included."""

import math
import random
from typing import NamedTuple

import numpy as np

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn


@gf.custom_jvp
def sine_by_jvp(x):
    return jnp.sin(x)


@gf.custom_vjp
def tanh_by_vjp(x):
    return jnp.tanh(x)


sine_by_jvp.defjvps(lambda t, y, x: t * sine_by_jvp(x + math.pi / 2))
tanh_by_vjp.defvjp(lambda x: (tanh_by_vjp(x),) * 2, lambda y, g: (g * (1 - y * y),))

NAMES = {"gf": gf, "jnp": jnp, "lax": lax, "nn": nn}
NAMES |= {"sine_by_jvp": sine_by_jvp, "tanh_by_vjp": tanh_by_vjp}
MOST_ELEMENTS = 20_000
UNARY = [
    *(
        f"jnp.{name}({{}})"
        for name in ("sin", "cos", "tanh", "abs", "square", "negative", "arctan")
    ),
    *(f"nn.{name}({{}})" for name in ("relu", "sigmoid", "softplus", "gelu", "silu")),
    "jnp.exp(-jnp.abs({}))",
    "jnp.log1p(jnp.square({}))",
    "lax.rsqrt(1 + jnp.square({}))",
    "jnp.clip({}, -0.55, 0.7)",
    "jnp.floor({} * 1.7 + 0.3)",
    "jnp.where({0} > 0.13, jnp.sqrt({0} - 0.1), 0.25)",
    "{} * 0.3 + 1",
    "{} ** 3",
    "sine_by_jvp({})",
    "tanh_by_vjp({})",
]
BINARY = [
    *("{} + {}", "{} - {}", "{} * {}") * 3,
    "{} / (1.5 + jnp.square({}))",
    "jnp.maximum({}, {})",
    "jnp.minimum({}, {})",
    "jnp.logaddexp({}, {})",
    "jnp.where({0} > {1}, {0} * 2, {1})",
]
INTEGER = ["{} + {}", "{} * {} % 11", "{} // ({} | 1)", "{} ^ {}", "jnp.maximum({}, {})", "{} < {}"]


class Value(NamedTuple):
    name: str
    shape: tuple
    dtype: str

    @property
    def is_float(self):
        return "float" in self.dtype

    def __str__(self):
        return self.name


class Argument(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    bounds: tuple = (-5, 6)  # of integers

    def sample(self, numbers):
        if "float" in self.dtype:
            return np.asarray(numbers.standard_normal(self.shape)).astype(getattr(jnp, self.dtype))
        return np.asarray(numbers.integers(*self.bounds, self.shape), self.dtype)


class Writer:
    """Writes one function line by line, running each line to learn what it gives."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        choose = self.random.choice
        self.dtypes = choose(
            [["float32"]] * 6
            + [["float64"]] * 4
            + [["float32", "bfloat16"], ["float32", "float16"], ["float32", "float64"]]
        )
        self.sizes = [self.new_size() for _ in range(3)]  # reused, so that shapes line up
        self.namespace, self.count, self.depth = dict(NAMES), 0, 0
        self.arguments, self.values, self.lines = [], [], []

    def chance(self, probability):
        return self.random.random() < probability

    def new_size(self):
        draw = self.random.randint
        sizes = [0, 1, 2, 3, 2 * draw(2, 6) + 1, 2 ** draw(2, 6), draw(16, 70), draw(100, 400)]
        return self.random.choices(sizes, [1, 4, 5, 5, 8, 6, 8, 1.5])[0]

    def size(self):
        return self.random.choice(self.sizes) if self.chance(0.85) else self.new_size()

    def shape(self, rank=None):
        rank = self.random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]) if rank is None else rank
        shape = [self.size() for _ in range(rank)]
        while math.prod(shape) > MOST_ELEMENTS // 4:
            shape[self.random.randrange(rank)] = self.random.randint(1, 5)
        return tuple(shape)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def known(self, name):
        array = self.namespace[name]
        return Value(name, array.shape, array.dtype.name)

    def argument(self, shape, dtype=None, **bounds):
        dtype = dtype or self.random.choice(self.dtypes)
        argument = Argument(self.name("x"), tuple(shape), dtype, **bounds)
        self.arguments.append(argument)
        self.namespace[argument.name] = jnp.asarray(argument.sample(self.numbers))
        return self.known(argument.name)

    def indices(self, shape, size):
        return self.argument(shape, "int32", bounds=(-size, size))

    def write(self, *lines):
        exec("\n".join(lines), self.namespace)
        self.lines += lines

    def let(self, expression):
        name = self.name("v")
        self.write(f"{name} = {expression}")
        value = self.known(name)
        largest = np.abs(np.asarray(self.namespace[name], np.float64)).max(initial=0)
        if value.is_float and 8 < largest < math.inf:
            self.write(f"{name} = {name} * {2.0 ** -math.ceil(math.log2(largest))}")
        if math.prod(value.shape) <= MOST_ELEMENTS:
            self.values.append(value)
        return value

    def pick(self, rank=0, filled=False):
        """A float value with at least `rank` axes, most often a recent one."""
        fits = [
            v
            for v in self.values
            if v.is_float and len(v.shape) >= rank and not (filled and 0 in v.shape)
        ]
        if fits:
            return fits[-1] if self.chance(0.65) else self.random.choice(fits)
        shape = self.shape(max(rank, self.random.randint(1, 3)))
        self.values.append(self.argument([max(n, int(filled)) for n in shape]))
        return self.values[-1]

    def partner(self, shape, exact=False):
        """A float value that broadcasts to `shape`."""

        def fits(other):
            pairs = zip(other[::-1], shape[::-1])
            return len(other) <= len(shape) and all(a in (1, b) for a, b in pairs)

        found = [
            v for v in self.values if v.is_float and (v.shape == shape if exact else fits(v.shape))
        ]
        if found and self.chance(0.7):
            return self.random.choice(found)
        if not exact and self.chance(0.5):
            kept = shape[self.random.randint(0, len(shape)) :]
            shape = [1 if self.chance(0.3) else n for n in kept]
        self.values.insert(0, self.argument(shape))
        return self.values[0]

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def axes(self, x):
        rank = len(x.shape)
        return tuple(
            self.random.sample(range(rank), min(rank, self.random.choice([1, 1, 1, 2, 4])))
        )

    def along(self, axis, index):
        return "[" + ":, " * axis + f"{index}]"

    def resized(self, shape, axis, size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    # Elementwise

    def unary(self):
        self.let(self.random.choice(UNARY).format(self.pick()))

    def binary(self):
        x = self.pick()
        operands = self.random.sample([x, self.partner(x.shape)], 2)
        self.let(self.random.choice(BINARY).format(*operands))

    def cast(self):
        self.let(f"{self.pick()}.astype(jnp.{self.random.choice(self.dtypes)})")

    def integers(self):
        x, dtype = self.pick(), self.random.choice(["int32", "int32", "int8", "int64", "uint8"])
        first = self.let(f"({x} * 2.3).astype(jnp.int32).astype(jnp.{dtype})")
        second = self.argument(
            x.shape[self.random.randint(0, len(x.shape)) :], dtype, bounds=(0, 9)
        )
        n = self.let(self.random.choice(INTEGER).format(first, second))
        if n.shape and self.chance(0.5):
            how = self.random.choice(["sum", "any", "all"])
            n = self.let(f"jnp.{how}({n}, {self.axis(n)}, keepdims=True)")
        self.let(f"jnp.where({n} % 3 == 1, {x}, {n}.astype(jnp.{x.dtype}))")

    def mask(self):
        x = self.pick(2)
        rows, columns = f"jnp.arange({x.shape[-2]})[:, None]", f"jnp.arange({x.shape[-1]})"
        k = self.random.randint(0, 3)
        forms = (
            f"{rows} + {k} >= {columns}",
            f"abs({rows} - {columns}) <= {k}",
            f"{columns} % 3 != 1",
        )
        test = self.random.choice(forms)
        if self.chance(0.4) and test != forms[1]:
            self.let(f"nn.softmax(jnp.where({test}, {x}, -jnp.inf))")
        else:
            self.let(f"jnp.where({test}, {x}, {self.random.choice([0.0, self.partner(x.shape)])})")

    # Views

    def transpose(self):
        x = self.pick(2)
        self.let(f"{x}.transpose({self.random.sample(range(len(x.shape)), len(x.shape))})")

    def reshape(self):
        x = self.pick(1)
        shape, axis = list(x.shape), self.axis(x)
        factors = [n for n in range(2, shape[axis]) if shape[axis] % n == 0]
        if self.chance(0.2):
            self.random.shuffle(shape)
        elif factors and len(shape) < 5 and self.chance(0.6):
            factor = self.random.choice(factors)
            shape[axis : axis + 1] = factor, shape[axis] // factor
        elif len(shape) > 1 and self.chance(0.8):
            axis = min(axis, len(shape) - 2)
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            shape.insert(axis, 1)
        self.let(f"{x}.reshape({tuple(shape)})")

    def slice(self):
        x = self.pick(1)

        def part(n):
            start = self.random.randint(0, n // 2)
            stop = self.random.randint((n + 1) // 2, n)
            forms = [":", ":", f"{start}:", f"{start}:{stop}", f"{start}::2", "::-1", f"{stop}::-3"]
            return self.random.choice(forms + [str(start)] * (n > 0))

        self.let(f"{x}[{', '.join(map(part, x.shape))}]")

    def broadcast(self):
        x = self.pick()
        axis = self.random.randint(0, len(x.shape))
        size = self.size() if math.prod(x.shape) < 500 else 2
        shape = (*x.shape[:axis], size, *x.shape[axis:])
        self.let(f"jnp.broadcast_to(jnp.expand_dims({x}, {axis}), {shape})")

    def pad(self):
        x = self.pick(1)
        widths = [tuple(self.random.choice([0, 0, 0, 1, 2]) for _ in range(3)) for _ in x.shape]
        if self.chance(0.7):
            widths = [(before, after, 0) for before, after, _ in widths]
        fill = self.random.choice([0, 0, 0.5])
        self.let(f"lax.pad({x}, jnp.asarray({fill}, jnp.{x.dtype}), {widths})")

    def join(self):
        x = self.pick(1)
        axis = self.axis(x)
        if self.chance(0.25):
            self.let(f"jnp.roll({x}, {self.random.randint(-3, 3)}, {axis})")
            return
        sizes = [
            self.random.choice([x.shape[axis], 1, 3]) for _ in range(self.random.randint(1, 2))
        ]
        parts = [x, *(self.partner(self.resized(x.shape, axis, n), exact=True) for n in sizes)]
        self.random.shuffle(parts)
        self.let(f"jnp.concatenate([{', '.join(map(str, parts))}], {axis})")

    def stencil(self):
        x = self.pick(1)
        axis = self.axis(x)
        if self.chance(0.5):
            left, middle, right = (f"{x}{self.along(axis, s)}" for s in (":-2", "1:-1", "2:"))
            self.let(f"{left} - 2 * {middle} + {right}")
            return
        x = self.pick(1, filled=True)
        ones, axis = (1,) * len(x.shape), self.axis(x)
        window, strides = (self.resized(ones, axis, self.random.randint(n, 3)) for n in (2, 1))
        start, how = self.random.choice([("0.0", "add"), ("-jnp.inf", "max")])
        self.let(f"lax.reduce_window({x}, {start}, lax.{how}, {window}, {strides}, 'SAME')")

    # Reductions and contractions

    def reduce(self):
        x = self.pick(1)
        axes = self.axes(x)
        empty = any(x.shape[axis] == 0 for axis in axes)
        how = "sum" if empty else self.random.choice(["sum", "sum", "mean", "max", "min", "prod"])
        source = f"1 + 0.01 * jnp.sin({x})" if how == "prod" else x
        back = self.chance(0.55)
        y = self.let(f"jnp.{how}({source}, {axes}, keepdims={back or self.chance(0.2)})")
        if back:
            self.let(self.random.choice(BINARY[:10]).format(x, y))

    def normalise(self):
        x = self.pick(1, filled=True)
        axis = -1 if self.chance(0.6) else self.axis(x)
        forms = [f"nn.{how}({x}, axis={axis})" for how in ("softmax", "log_softmax", "logsumexp")]
        spread = f"lax.rsqrt({x}.var({axis}, keepdims=True) + 0.1)"
        forms += [f"({x} - {x}.mean({axis}, keepdims=True)) * {spread}", f"jnp.cumsum({x}, {axis})"]
        self.let(self.random.choice([*forms, forms[0], f"jnp.argmax({x}, {axis})"]))

    def matmul(self):
        x = self.pick(1)
        n = self.size() if x.shape[-1] < 100 else self.random.randint(1, 20)
        if self.chance(0.15) and len(x.shape) > 1 and x.shape[-2] < 100:
            self.let(f"{x} @ {x}.mT")
        elif self.chance(0.3):
            self.let(f"{x} @ {self.partner((n, x.shape[-1]), exact=True)}.T")
        else:
            self.let(f"{x} @ {self.partner((x.shape[-1], n), exact=True)}")

    def einsum(self):
        x = self.pick(1)
        sizes = dict(zip("abcdefghij", x.shape), z=self.random.choice([1, 2, 5, 16]))
        left = list(sizes)[:-1]
        right = self.random.sample(left, self.random.randint(0, min(3, len(left))))
        right += ["z"] * self.chance(0.7)
        self.random.shuffle(right)
        out = [a for a in sizes if a in left + right and self.chance(0.4 if a in right else 0.9)]
        self.random.shuffle(out)
        y = self.partner(tuple(sizes[a] for a in right), exact=True)
        self.let(f"jnp.einsum('{''.join(left)},{''.join(right)}->{''.join(out)}', {x}, {y})")

    def attention(self):
        q = self.pick(2, filled=True)
        if math.prod(q.shape[:-1]) > 300:
            return
        keys = q.shape[-2] if self.chance(0.6) else self.random.randint(1, 40)
        k, v = (self.partner(self.resized(q.shape, len(q.shape) - 2, keys), True) for _ in "kv")
        scores = f"{q} @ {k}.mT * 0.3"
        if self.chance(0.5):
            scores = f"jnp.where(jnp.tri({q.shape[-2]}, {keys}, dtype=bool), {scores}, -jnp.inf)"
        self.let(f"nn.softmax({scores}) @ {v}")

    def pairwise(self):
        x = self.pick(1)
        if math.prod(x.shape) * x.shape[0] <= MOST_ELEMENTS:
            self.let(f"jnp.sum(jnp.cos({x}[:, None] - {x}[None]), {self.random.randint(0, 1)})")

    # Steps with large operands, which a program has only when it is asked to feature one

    def mixed_with(self, *shape):
        """A new float32 array of this shape that depends on the program so far."""
        x, y = self.argument(shape, "float32"), self.pick()
        return self.let(f"{x} + jnp.sin({y}.sum()).astype(jnp.float32)")

    def many_pairs(self):
        draw, width = self.random.randint, self.random.randint(2, 7)
        x, y = (self.mixed_with(draw(70, 140), width) for _ in "xy")
        gap = f"({x}[:, None] - {y})"
        squares = f"jnp.sum({gap} ** 2, -1)"
        forms = [f"lax.rsqrt(1 + {squares}).mean(1)", f"nn.logsumexp(-{squares}, 0)"]
        self.let(self.random.choice([*forms, f"{squares}.min(1)", f"jnp.sin({gap}).mean(0)"]))

    def long_attention(self):
        draw, width = self.random.randint, self.random.choice([16, 20, 32])
        queries, keys = draw(40, 150), draw(300, 600)
        q, k, v = (self.mixed_with(n, width) for n in (queries, keys, keys))
        scores = f"{q} @ {k}.T * 0.3"
        if self.chance(0.5):
            scores = f"jnp.where(jnp.tri({queries}, {keys}, {draw(0, 300)}, bool), {scores}, -1e30)"
        self.let(f"nn.softmax({scores}) @ {v}")

    def long_sum(self):
        x, y = self.mixed_with(self.random.randint(5000, 9000), 2), self.mixed_with(20)
        self.let(f"jnp.tanh({x}[:, :1] * {y} + {x}[:, 1:]).mean({self.random.choice([0, None])})")

    def outer_products(self):
        batch = self.random.randint(4, 20)
        x, y = (self.mixed_with(batch, self.random.randint(8, 30)) for _ in "xy")
        outer = f"({x}[:, :, None] * {y}[:, None])"
        self.let(self.random.choice([f"{outer}.mean(0)", f"({outer} * {outer}).mean((1, 2))"]))

    def convolution(self):
        draw = self.random.randint
        x = self.mixed_with(draw(1, 3), draw(1, 9), draw(5, 9), draw(5, 9))
        w = self.mixed_with(draw(1, 20), x.shape[1], draw(1, 3), draw(1, 3))
        padding = [(draw(0, 2), draw(0, 2)) for _ in "hw"]
        self.let(f"lax.conv_general_dilated({x}, {w}, {draw(1, 3), draw(1, 2)}, {padding})")

    # Indexing

    def gather(self):
        x = self.pick(1, filled=True)
        axis = self.axis(x)
        n = x.shape[axis]
        if self.chance(0.25):
            at = self.argument(self.resized(x.shape, axis, 2), "int32", bounds=(0, n))
            self.let(f"jnp.take_along_axis({x}, {at}, {axis})")
        elif self.chance(0.3):
            size = self.random.randint(1, n)
            self.let(f"lax.dynamic_slice_in_dim({x}, {self.indices((), n)}, {size}, {axis})")
        else:
            shape = self.random.choice([(), (self.random.randint(0, 9),), (2, 3)])
            if self.chance(0.7):
                self.let(f"{x}{self.along(axis, self.indices(shape, n))}")
            else:
                self.let(f"{x}.at{self.along(axis, self.indices(shape, n + 2))}.get(mode='clip')")

    def scatter(self):
        x = self.pick(1, filled=True)
        axis = self.axis(x)
        n = x.shape[axis]
        if self.chance(0.25):
            y = self.partner(self.resized(x.shape, axis, self.random.randint(1, n)), exact=True)
            y, at = f"{y}.astype(jnp.{x.dtype})", self.indices((), n)
            self.let(f"lax.dynamic_update_slice_in_dim({x}, {y}, {at}, {axis})")
            return
        shape = self.random.choice([(), (self.random.randint(0, 9),)])
        drop = self.chance(0.3)
        y = self.partner((*x.shape[:axis], *shape, *x.shape[axis + 1 :]))
        at = self.along(axis, self.indices(shape, n + 2 * drop))
        how = self.random.choice(["add", "add", "set", "max"])
        mode = ", mode='drop'" * drop
        self.let(f"{x}.at{at}.{how}({y}.astype(jnp.{x.dtype}){mode})")

    # Functions within functions

    def function(self, samples, finish):
        """Write a nested function. `samples` are expressions like its arguments."""
        name, outer = self.name("f"), (self.values, self.lines)
        names = [self.name("p") for _ in samples]
        for parameter, sample in zip(names, samples):
            self.namespace[parameter] = eval(sample, self.namespace)
        parameters = [self.known(parameter) for parameter in names]
        self.values, self.lines, self.depth = self.values + parameters[::-1], [], self.depth + 1
        self.steps(self.random.randint(1, 4))
        result = finish(*parameters)
        body = [f"    {line}" for line in [*self.lines, f"return {result}"]]
        (self.values, self.lines), self.depth = outer, self.depth - 1
        self.write(f"def {name}({', '.join(names)}):", *body)
        return name

    def like(self, x):
        """An expression of `x`'s type that depends on what was just computed."""
        y = self.pick()
        if y.shape == x.shape and self.chance(0.6):
            return f"jnp.tanh({y}).astype(jnp.{x.dtype})"
        mixed = y if y.shape == x.shape else f"{y}.sum() / {max(1, math.prod(y.shape))}"
        return f"({x} * 0.7 + jnp.sin({mixed})).astype(jnp.{x.dtype})"

    def scan(self):
        x, other = self.pick(), self.partner(self.shape(self.random.randint(0, 1)))
        length = self.random.choice([0, 1, 2, 3, 3, 5, 5, 17][: 8 - 3 * self.depth])
        found = [v for v in self.values if v.is_float and v.shape and 0 < v.shape[0] <= 9]
        xs = self.random.choice(found) if found and self.chance(0.5) else None
        xs = xs or self.argument((length, *x.shape[self.random.randint(0, len(x.shape)) :]))
        swap = x[1:] == other[1:] and self.chance(0.5)

        def finish(first, second, row):
            mixed = self.let(f"{self.pick()} + {row}.sum()") if self.chance(0.3) else self.pick()
            if self.chance(0.6) and row.shape == first.shape[len(first.shape) - len(row.shape) :]:
                self.let(f"{self.like(first)} + {row}")
            carry = (second, self.like(first)) if swap else (self.like(first), self.like(second))
            return f"({carry[0]}, {carry[1]}), {mixed}"

        row = f"jnp.ones({xs.shape[1:]}, jnp.{xs.dtype})"
        body, result = self.function([x.name, other.name, row], finish), self.name("r")
        call = f"lambda c, x: {body}(*c, x), ({x}, {other}), {xs}, reverse={self.chance(0.3)}"
        self.write(f"{result} = lax.scan({call})")
        for part in self.random.sample(["[0][0]", "[0][1]", "[1]"], self.random.randint(1, 3)):
            self.let(result + part)

    def loop(self):
        x, kind = self.pick(), self.random.randrange(3)

        def finish(carry, step):
            if carry.shape and carry.shape[0] and self.chance(0.4):
                at = f"{step} % {carry.shape[0]}"
                return f"{carry}.at[{at}].add(({self.like(carry)})[-1])"
            return self.like(carry)

        body = self.function([x.name, "jnp.asarray(0)"], finish)
        count = self.argument((), "int32", bounds=(0, 5)) if kind else self.random.randint(0, 4)
        if kind < 2:
            self.let(f"lax.fori_loop(0, {count}, lambda i, c: {body}(c, i), {x})")
        else:
            test = f"lambda s: (s[1] < 4) & ((s[1] < {count}) | (s[0].sum() > 0.3))"
            self.let(f"lax.while_loop({test}, lambda s: ({body}(*s), s[1] + 1), ({x}, 0))[0]")

    def branch(self):
        x, decider = self.pick(), self.partner(())
        funs = [self.function([x.name], self.like) for _ in range(self.random.choice([2, 2, 3]))]
        if len(funs) == 2:
            self.let(f"lax.cond({decider} > 0.1, {', '.join(funs)}, {x})")
        else:
            self.let(f"lax.switch({self.indices((), 4)}, [{', '.join(funs)}], {x})")

    def call(self):
        x = self.pick(1, filled=True)
        if self.chance(0.5) or x.shape[0] > 17:
            fun = self.function([x.name], lambda _: self.pick())
            how = self.random.choice(["gf.checkpoint({})", "gf.jit({})", "{}"])
            if how == "{}":
                how = "gf.grad(lambda x: jnp.sin({}(x)).sum())"
        else:
            fun = self.function([f"{x}[0]"], lambda _: self.pick())
            how = self.random.choice(["gf.vmap({})", "gf.vmap({}, chunk_size=2)"])
        self.let(f"{how.format(fun)}({x})")

    def steps(self, count):
        weights = {self.unary: 9, self.binary: 12, self.cast: 1, self.integers: 1.5, self.mask: 2}
        weights |= {self.transpose: 4, self.reshape: 4, self.slice: 3, self.broadcast: 1.5}
        weights |= {self.pad: 1.5, self.join: 2, self.stencil: 1.5, self.reduce: 7}
        weights |= {self.normalise: 3, self.matmul: 6, self.einsum: 2, self.attention: 1}
        weights |= {self.pairwise: 0.7, self.gather: 2.5, self.scatter: 2.5}
        nesting = [1.3, 0.8, 0][self.depth]
        weights |= dict.fromkeys([self.scan, self.loop, self.branch, self.call], nesting)
        for step in self.random.choices(list(weights), list(weights.values()), k=count):
            step()
