"""A run with its labels in another language."""

from dataclasses import replace

from pyoxigraph import Literal, RdfFormat, parse

from tercet.errors import InputError
from tercet.graph.rdf import RDFS_LABEL
from tercet.io.entities.languages import Label, choose_labels, is_spoken
from tercet.io.options import ReadOptions
from tercet.io.terms import name_of
from tercet.links.run import Run


def in_language(run: Run, language: str) -> Run:
    """Labels that a table gave stay."""
    graph, language = run.split.graph, str(ReadOptions(language=language).language)
    if graph.rdf is None or graph.rdf.literals is None:
        raise InputError("language does not apply here: the run has no RDF labels to choose from")
    names, marker = {*graph.entities, *graph.relations}, f"<{RDFS_LABEL}>".encode()
    lines = [line for line in graph.rdf.literals().split(b"\n") if line.split(b" ", 2)[1:2] == [marker]]
    labels = [
        Label(name_of(each.subject), each.object.value, each.object.language)
        for each in parse(b"\n".join(lines), RdfFormat.N_TRIPLES)
        if type(each.object) is Literal and each.object.value.strip() and name_of(each.subject) in names
    ]
    if not is_spoken(language, labels):
        tags = ", ".join(sorted({label.language for label in labels if label.language})) or "none"
        raise InputError(f"no label is in the language {language}; the labels' languages are: {tags}")
    labels = [label._replace(text=label.text.strip()) for label in labels]
    stated = {label[:2] for label in labels}
    shown, hidden = choose_labels(labels, language)
    shown |= {name: text for name, text in graph.labels.items() if (name, text) not in stated}
    graph = replace(graph, labels=shown, rdf=replace(graph.rdf, language=language, hidden_labels=hidden))
    return replace(run, split=replace(run.split, graph=graph))
