"""What RDF files say besides their facts, and the prefixes that shorten their names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
XSD = "http://www.w3.org/2001/XMLSchema#"
RDF_TYPE, RDFS_LABEL = f"{RDF}type", f"{RDFS}label"
USUAL_PREFIXES = {"rdf": RDF, "rdfs": RDFS, "owl": "http://www.w3.org/2002/07/owl#", "xsd": XSD}


@dataclass(frozen=True, eq=False, kw_only=True)
class Rdf:
    prefixes: dict[str, str] = field(default_factory=dict)
    literals: Callable[[], bytes] | None = None
    """Gives the statements that are no facts, as N-Triples. None for a run that did not keep them."""
    literal_predicates: tuple[str, ...] = ()
    language: str | None = None
    """The one that was asked for in labels."""
    hidden_labels: dict[str, str] = field(default_factory=dict)
    """A name -> its label in another language, which can be typed but is not shown."""

    def joined(self, later: Rdf) -> Rdf:
        """A prefix keeps its first meaning."""
        literals = self.literals and later.literals and partial(_end_to_end, self.literals, later.literals)
        return Rdf(
            prefixes=later.prefixes | self.prefixes,
            literals=literals,
            literal_predicates=tuple(dict.fromkeys(self.literal_predicates + later.literal_predicates))
            if literals
            else (),
            language=self.language,
            hidden_labels=self.hidden_labels | later.hidden_labels,
        )


def _end_to_end(*texts: Callable[[], bytes]) -> bytes:
    return b"".join(text() for text in texts)


def expanded(name: str, prefixes: Mapping[str, str]) -> str:
    prefix, colon, local = name.partition(":")
    return prefixes[prefix] + local if colon and prefix in prefixes else name


def prefixed(name: str, prefixes: Mapping[str, str]) -> str:
    """With the prefix that leaves the least of it, if any fits."""
    fitting = [prefix for prefix, namespace in prefixes.items() if name.startswith(namespace) and name != namespace]
    if not fitting:
        return name
    prefix = max(fitting, key=lambda prefix: len(prefixes[prefix]))
    return f"{prefix}:{name.removeprefix(prefixes[prefix])}"
