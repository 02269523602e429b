"""Small random SCMs as model text, with a brute-force oracle that shares no code with the engines."""

import itertools
import random
from dataclasses import dataclass


@dataclass
class RandomModel:
    """Each variable is a table over its parents and a noise variable of its own."""

    sizes: dict
    parents: dict
    noise: dict
    tables: dict

    @staticmethod
    def draw(seed, variables=4, most_values=3):
        rng = random.Random(seed)
        names = [f"v{index}" for index in range(variables)]
        sizes = {name: rng.randint(2, most_values) for name in names}
        parents = {name: rng.sample(names[:i], min(i, rng.randint(1, 2))) for i, name in enumerate(names)}
        noise, tables = {}, {}
        for name in names:
            weights = [rng.randint(1, 9) for _ in range(3)]
            noise[name] = [weight / sum(weights) for weight in weights]
            keys = itertools.product(*(range(sizes[parent]) for parent in parents[name]), range(3))
            tables[name] = {key: rng.randrange(sizes[name]) for key in keys}
        return RandomModel(sizes, parents, noise, tables)

    def lines(self, laws=()):
        """The model's text. A variable in `laws` is stated only by how often it takes each value."""
        lines = []
        for name, size in self.sizes.items():
            parents, table = self.parents[name], self.tables[name]
            lines.append(f"{name} in 0..{size - 1}")
            if name not in laws:
                rows = ", ".join(f"({', '.join(map(str, key))},): {value}" for key, value in table.items())
                lines.append(f"u_{name} ~ Categorical({self.noise[name]})")
                lines.append(f"{name} = {{{rows}}}[{', '.join([*parents, 'u_' + name])}]")
                continue
            law = {key[:-1]: [0.0] * size for key in table}
            for key, value in table.items():
                law[key[:-1]][value] += self.noise[name][key[-1]]
            rows = ", ".join(f"({', '.join(map(str, key))},): {row}" for key, row in law.items())
            argument = f"{{{rows}}}[{', '.join(parents)}]" if parents else law[()]
            lines.append(f"{name} ~ Categorical({argument})")
        return lines

    def run(self, noise, forced):
        values = {}
        for name, own in zip(self.sizes, noise, strict=True):
            key = (*(values[parent] for parent in self.parents[name]), own)
            values[name] = forced.get(name, self.tables[name][key])
        return values

    def units(self):
        for noise in itertools.product(range(3), repeat=len(self.sizes)):
            chance = 1.0
            for name, own in zip(self.sizes, noise, strict=True):
                chance *= self.noise[name][own]
            yield noise, chance

    def mean(self, outcome, forced, evidence):
        """`None` if the evidence is impossible."""
        total = mass = 0.0
        for noise, chance in self.units():
            factual = self.run(noise, {})
            if all(factual[name] == value for name, value in evidence.items()):
                total += chance * self.run(noise, forced)[outcome]
                mass += chance
        return total / mass if mass else None

    def question(self, seed):
        """An outcome, a setting, and evidence from a case that can happen."""
        rng, names = random.Random(seed), list(self.sizes)
        factual = self.run([rng.randrange(3) for _ in names], {})
        target = rng.choice(names[:-1])
        evidence = {name: factual[name] for name in names if rng.random() < 0.6}
        return names[-1], {target: rng.randrange(self.sizes[target])}, evidence


def query_text(outcome, forced):
    return f"E({outcome}[{', '.join(f'{name}={value}' for name, value in forced.items())}])"
