import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npe2storm.errors import InputError
from npe2storm.pctl.parser import MAX_CHARACTERS, Property, parse, parse_file
from npe2storm.pctl.printer import show
from npe2storm.pctl.syntax import And, Constant, Iff, Label, Not, Or, Probability, Threshold, Until

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@st.composite
def operators(draw, operands, thresholds):
    first, length = draw(st.integers(0, 3)), draw(st.none() | st.integers(0, 3))
    last = None if length is None else first + length
    path = Until(draw(operands), draw(operands), first, last, draw(st.booleans()))
    policy = draw(st.sampled_from([None, "min", "max"]))
    intervals = draw(st.sampled_from([None, "min", "max"])) if policy else None
    return Probability(path, policy, intervals, draw(thresholds))


thresholds = st.builds(Threshold, st.sampled_from(["<", "<=", ">=", ">"]), st.floats(0, 1))
states = st.recursive(
    st.builds(Constant, st.booleans()) | st.builds(Label, st.sampled_from(["a", "F", "two words"])),
    lambda parts: st.one_of(
        st.builds(Not, parts),
        st.builds(Iff, st.tuples(parts, parts)),
        *(st.builds(kind, st.lists(parts, min_size=2, max_size=3).map(tuple)) for kind in (And, Or)),
        operators(parts, thresholds),
    ),
    max_leaves=8,
)


@seeded
@given(states | operators(states, st.none()))
def test_formulas_survive_printing_and_parsing(formula):
    assert parse(show(formula)) == formula


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ('!"a" & "b" | "c"', '((!"a") & "b") | "c"'),
        ('"a" | "b" <=> "c" => "d"', '(("a" | "b") <=> "c") => "d"'),
        ("false => false => false", "false => (false => false)"),
        ('P=? [ F<=3 "a" | "b" ]', 'P=? [ true U[0,3] ("a" | "b") ]'),
        ('P=? [ "a" & "b" U "c" ]', 'P=? [ ("a" & "b") U>=0 "c" ]'),
        ('P=? [ F<3 "a" ]', 'P=? [ F<=2 "a" ]'),
        ('P=? [ F>2 "a" ]', 'P=? [ F>=3 "a" ]'),
        ('P=? [ G<0 "a" ]', "P=? [ !(F<=0 false) ]"),
        ('P=? [ X "a" ]', 'P=? [ F=1 "a" ]'),
        ('P=? [ F<=2*3+1 "a" ]', 'P=? [ F<=7 "a" ]'),
        ('P=?[F<=2("a")]', 'P=? [ F<=2 "a" ]'),
        ('1 - Pminmax=? [ F !"a" ]', 'Pmaxmin=? [ G "a" ]'),
        ('Pmax=? [ F "a" ] >= 0.5', 'Pmaxmax>=0.5 [ F "a" ]'),
        ('filter(printall, (P>0 [ X "a" ] ? 1 : 0));', 'P>0 [ X "a" ]'),
        ("P=?\u00a0[ F “a” ] // pasted from a document", 'P=? [ F "a" ]'),
    ],
)
def test_spellings_and_precedence(text, meaning):
    assert parse(text) == parse(meaning)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("Pmax=? [ F<=10 ‸goal ]", "label in double quotes"),
        ('Pmax=? [ F<=10 "goal"‸', "ends early; expected"),
        ('‸pmax=? [ F "a" ]', "case-sensitive"),
        ('P=? [ "a" U "b" ‸U "c" ]', "needs brackets"),
        ('P=? [ "a" & ‸F "b" ]', "needs brackets"),
        ('P=? [ ‸f<=3 "a" ]', "case-sensitive"),
        ('P=? [ "a" ‸u "b" ]', "case-sensitive"),
        ('‸rmin=? [ F "a" ]', "case-sensitive"),
        ("P=? [ F ‸'a' ]", "double quotes"),
        ('‸(F "a")', "only stand within P"),
        ("P=? [ F ‸x>2 ]", "define a region"),
        ("P=? [ ‸F 2 ]", "expected a condition"),
        ('P=? [ F‸<=2.5 "a" ]', "whole number"),
        ('P=? [ F‸<=1000001 "a" ]', "0 to 1,000,000"),
        ('P=? [ F‸<=1e999 "a" ]', "must be finite"),
        ('P=? [ F<=‸K "a" ]', "K has no value"),
        ('P=? [ F‸<=1/0 "a" ]', "division by zero"),
        ('"a" & ‸P>=95 [ F "a" ]', "between 0 and 1"),
        ('P=? [ ‸F P=? [ X "a" ] ]', "only stand on top"),
    ],
)
def test_an_error_points_at_its_column(marked, message):
    column = marked.index("‸") + 1
    with pytest.raises(InputError, match=f"^column {column}: .*{message}") as error:
        parse(marked.replace("‸", ""))
    assert str(error.value).endswith("\n" + " " * (column + 1) + "^")


def test_a_file_has_names_comments_constants_and_labels():
    entries = parse_file(
        """// the horizon
        const int K = 2 * N; const double p;
        label "ok" = "a" & !"b";
        "reach": Pmax=? [ F<=K // not for ever
                          "ok" ];
        P>=p [ G "a" ]
        "a"
        """,
        {"N": 2, "p": 0.5},
    )
    assert [(entry.name, entry.text) for entry in entries] == [
        ("reach", 'Pmax=? [ F<=K "ok" ]'),
        (None, 'P>=p [ G "a" ]'),
        (None, '"a"'),
    ]
    assert entries[0].formula == parse('Pmax=? [ F<=4 "a" & !"b" ]')
    assert entries[1].formula == parse('P>=0.5 [ G "a" ]')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('P=? [ F "a" ]\n\n  P=? [ F a ]', "line 3, column 11"),
        ("const K = 1;\nconst K = 2;", "line 2, column 1: .*two values"),
        ('const int K = 1/2; P>=K [ F "a" ]', "K is declared int"),
        ('label "a" = true; label "a" = false;', 'the label "a" is defined twice'),
        ('P=? [ F "a" ];\nlabel "a" = "b";', 'line 2, .*"a" is defined after its use'),
        ('label "p" = P=? [ F "a" ];', "only stand on top"),
    ],
)
def test_faults_in_a_file(text, message):
    with pytest.raises(InputError, match=message):
        parse_file(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("!" * 5000 + "true", "100 levels"),
        ("P>0 [ X " * 101 + "true" + " ]" * 101, "100 levels"),
        ("true => " * 2000 + "true", "100 levels"),
        (" " * (MAX_CHARACTERS + 1), "characters"),
        ('label "0" = true;' + "".join(f'label "{i + 1}" = "{i}" & "{i}";' for i in range(60)), "operators"),
    ],
    ids=["negations", "operators", "implications", "length", "doubling labels"],
)
def test_limits(text, message):
    with pytest.raises(InputError, match=f"limited to .*{message}"):
        parse_file(text)


WORDS = [
    *'PXFGUWRK01<=[](),;:?!&|-/"',
    "Pminmax",
    "=?",
    "=>",
    "<=>",
    "1e999",
    '"a"',
    "//",
    "const ",
    "label ",
]


@seeded
@given(operators(states, thresholds), st.sampled_from(WORDS), st.integers(0, 99), st.integers(0, 4))
def test_a_damaged_formula_is_parsed_or_refused_with_its_place(formula, word, place, length):
    text = show(formula)
    place = place * len(text) // 100
    try:
        entries = parse_file(text[:place] + word + text[place + length :])
    except InputError as error:
        assert str(error).startswith("line ")
    else:
        assert all(
            parse(show(entry.formula)) == entry.formula for entry in entries if isinstance(entry, Property)
        )
