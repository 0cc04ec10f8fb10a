"""The properties that `check` is given: as arguments, in a property file, or within a JANI model."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from npe2storm.errors import InputError, Unsupported
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.on_model import require_answerable
from npe2storm.pctl.parser import MAX_CHARACTERS, Property, Refused, parse, parse_file, syntax_tree
from npe2storm.pctl.staging import Staging

Constants = Mapping[str, float]
Source = tuple[str, str, str]  # its place for messages, its text, and the grammar's rule for it


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def property_sources(texts: Iterable[str], file: Path | str | None) -> list[Source]:
    """A slip in one shows here, before the model is built."""
    sources = [(f"property {number}", text, "property") for number, text in enumerate(texts, 1)]
    if file:
        with Path(file).open(encoding="utf-8-sig", errors="replace") as stream:  # Latin-1 in old comments
            sources.append((str(file), text := stream.read(MAX_CHARACTERS + 1), "file"))
        if "\0" in text:
            raise InputError(f"{file}: this is not UTF-8 text; save it as such")
    for place, text, rule in sources:
        with _at(place):
            syntax_tree(text, rule)
    return sources


def parsed_properties(
    sources: list[Source], constants: Constants | None, model: IntervalMDP
) -> list[Property | Refused]:
    entries: list[Property | Refused] = []
    for place, text, rule in sources:
        with _at(place):
            try:
                entries += (
                    parse_file(text, constants, model)
                    if rule == "file"
                    else [Property(text, parse(text, constants, model))]
                )
            except Unsupported as error:
                if rule == "file":  # in a definition, which any of its properties may need
                    raise
                entries.append(Refused(text, str(error)))
    staging = Staging.of(model.labels)
    for index, entry in enumerate(entries):
        if isinstance(entry, Property):
            with _at(entry.text[:200]):
                if staging.is_staged(entry.formula):
                    require_answerable(entry.formula, model)
                else:
                    require_answerable(entry.formula, staging.with_plain_names(model))
                    entries[index] = replace(entry, formula=staging.formula(entry.formula))
    return entries


def own_properties(
    file: Path, constants: Constants | None, model: IntervalMDP
) -> tuple[IntervalMDP, list[Property | Refused]]:
    """With the model that they are about. The user did not write them in our language, so whatever it lacks
    is a refusal."""
    from npe2storm.formats.jani import read_properties

    (model, found), entries = read_properties(file, constants or {}, model), list[Property | Refused]()
    for name, text, refusal in found:
        try:
            if refusal:
                raise Unsupported(refusal)
            require_answerable(formula := parse(text, constants, model), model)
            entries.append(Property(text, formula, name))
        except InputError as error:
            entries.append(Refused(text, str(error).splitlines()[0], name))
    return model, entries
