import gzip
import io
import json
import random
import re
import tarfile

import numpy as np
import pytest
from interval_models import build, described

from npe2storm import InputError, Reward, convert, load_model
from npe2storm.formats import common as parts
from npe2storm.formats import read_model

MODEL = build(
    [[{1: (0.25, 0.5), 2: (0.5, 0.75)}, {0: 1}], [{1: 1}], [{2: 1}]],
    {"goal": [1]},
    action_names=("go", "wait"),
)
TEXTS = {
    "m.drn": """@type: MDP
@nr_states
3
@nr_choices
4
@model
state 0 init
\taction go
\t\t1 : [0.25, 0.5]
\t\t2 : [0.5, 0.75]
\taction wait
\t\t0 : 1
state 1 goal
\taction go
\t\t1 : 1
state 2
\taction go
\t\t2 : 1
""",
    "m.tra": "3 4 5\n0 0 1 [0.25,0.5] go\n0 0 2 [0.5,0.75] go\n0 1 0 1 wait\n1 0 1 1 go\n2 0 2 1 go\n",
    "m.lab": '0="init" 1="deadlock" 2="goal"\n0: 0\n1: 2\n',
    "m.prism": """mdp
module m
  s : [0..2];
  [go] s=0 -> [0.25,0.5]:(s'=1) + [0.5,0.75]:(s'=2);
  [wait] s=0 -> (s'=0);
  [go] s=1 -> 1:(s'=1);
  [go] s=2 -> 1:(s'=2);
endmodule
label "goal" = s=1;
""",
}


def read_changed(folder, name, change):
    for file, text in TEXTS.items():
        (folder / file).write_text(change(text) if file == name else text, "utf-8", newline="")
    return read_model(folder / name.replace(".lab", ".tra"))


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace(" ", "\t").replace(",", " , "),
        lambda text: text.replace("0.25", "1/4").replace("0.75", "7.5E-1"),
    ],
    ids=["BOM and CRLF", "CR", "empty lines", "tabs", "numbers"],
)
def test_a_file_as_people_save_it(name, change, tmp_path):
    assert described(read_changed(tmp_path, name, change)) == described(MODEL)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (
            "m.drn",
            "@type: MDP",
            "// Exported by PRISM\n@type: IMDP\n@parameters\n\n@reward_models\ntime cost",
        ),
        ("m.drn", "state 1 goal\n\taction go", 'state 1 [2, 0.5] "goal"\n//[s=1]\n\taction go [1, 0]'),
        ("m.drn", "2 : [0.5, 0.75]", "2 : [0.25, 0.5]\n2 : 0.25"),
        ("m.tra", "3 4 5", "# Transitions (IMDP)\n3 4 5"),
        ("m.tra", "0 0 2 [0.5,0.75] go\n0 1 0 1 wait", "0 1 0 1 wait\n0 0 2 [0.5,0.75] go"),
        ("m.lab", '0="init"', '# Labels\n0="init"'),
        ("m.prism", "[0..2];", "[0..2] init 0; // the state"),
    ],
)
def test_what_other_tools_write(name, old, new, tmp_path):
    assert described(read_changed(tmp_path, name, lambda text: text.replace(old, new))) == described(MODEL)


def test_a_state_without_transitions_loops_as_in_prism(tmp_path):
    (tmp_path / "m.tra").write_text("2 1\n0 1 1\n")
    model = described(read_model(tmp_path / "m.tra"))
    assert model["rows"] == [[(1, 1, 1)]] * 2 and model["labels"] == {"deadlock": [1]}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("m.drn", "0.25", "0.6", "line 9: .*lower <= upper"),
        ("m.tra", "0.25", "-0.25", "line 2: .*0 <= lower"),
        ("m.prism", "0.75", "1.75", "line 4: .*upper <= 1"),
        ("m.drn", "0.25", "nan", "line 9: .*expected a probability"),
        ("m.tra", "0.75", "NaN", "line 3: .*expected a probability"),
        ("m.prism", "0.25", "nan", "line 4: .*expected a probability"),
        ("m.drn", "0 : 1", "0 : 0.9", "state 0, action wait: upper bounds sum to 0.9, below 1"),
        ("m.drn", "[0.25, 0.5]", "[0.6, 0.7]", "state 0, action go: lower bounds sum to 1.1, above 1"),
        ("m.drn", "2 : 1", "7 : 1", "state 2, action go, target 7: the states run from 0 to 2"),
        ("m.drn", "[0.25, 0.5]", "[0,25, 0,5]", "line 9: .*decimal points"),
        ("m.drn", "[0.25, 0.5]", "[0.25, 0.5", "line 9: "),
        ("m.drn", "states\n3", "states\n999999999999", "declares 999999999999 states, but there are 3"),
        ("m.drn", "state 2\n\taction go\n\t\t2 : 1\n", "", "declares 3 states, but there are 2"),
        ("m.drn", "\t\t2 : 1\n", "", "state 2, action go: there is no transition"),
        ("m.drn", "state 1", "state 2", "line 13: .*in order"),
        ("m.drn", "MDP", "CTMC", "must be MDP or DTMC"),
        ("m.drn", "MDP", "DTMC", "state 0 has several actions"),
        ("m.drn", "@model", "", "no `@model`"),
        ("m.tra", "2 0 2 1 go\n", "", "declares 5 transitions, but there are 4"),
        ("m.tra", "3 4 5", "2000000000 4 5", "declares 2000000000 states"),
        ("m.tra", "2 0 2 1", "2 0 3 1", "line 6: .*0 to 2"),
        ("m.tra", "0 1 0 1 wait", "0 1 0", "line 4: .*expected `STATE CHOICE"),
        ("m.tra", "0.75] go", "0.75] wait", "line 3: .*one action"),
        ("m.lab", "1: 2", "3: 2", "in m.lab, line 3: .*0 to 2"),
        ("m.lab", "1: 2", "1: 5", "in m.lab, line 3: .*does not declare"),
        ("m.prism", "(s'=0)", "(s'=3)", "line 5: s is declared to run from 0 to 2"),
        ("m.prism", "[0..2]", "[0..2] init 5", "no initial state"),
        ("m.prism", "s=1;", 's=1;\nlabel "goal" = s=2;', 'label "goal" is defined twice'),
        ("m.prism", "endmodule", "", "line 9: this is truncated"),
    ],
)
def test_a_fault_is_refused_with_its_place(name, old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_changed(tmp_path, name, lambda text: text.replace(old, new))


@pytest.mark.parametrize("name", TEXTS)
def test_a_damaged_text_is_read_or_refused(name, tmp_path):
    rng, text = random.Random(0), TEXTS[name]
    words = [*'09-.,:;[]()"=@/# \n\0é٣', "", "99999999999", "1e999", "state", "action", "@model"]
    refused = 0
    for _ in range(40):
        place = rng.randrange(len(text))
        damaged = text[:place] + rng.choice(words) + text[place + rng.choice([0, 1, 5, 999]) :]
        try:
            read_changed(tmp_path, name, lambda _, damaged=damaged: damaged)
        except InputError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("name", ["m.drn", "m.tra", "m.prism", "m.umb", "m.drn.gz", "m.umb.gz"])
@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_a_truncated_file_is_refused(name, share, tmp_path):
    file = convert(MODEL, tmp_path / name)[0]
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(InputError, match=name):
        load_model(file)


def test_other_encodings_and_suffixes_are_named(tmp_path):
    (tmp_path / "m.drn").write_text(TEXTS["m.drn"], "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_model(tmp_path / "m.drn")
    with pytest.raises(InputError, match="must end in .drn"):
        read_model(tmp_path / "m.txt")


def test_the_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_FILE_BYTES", 10_000)
    (tmp_path / "m.drn.gz").write_bytes(gzip.compress(TEXTS["m.drn"].encode() + b"\n" * 10_000))
    with pytest.raises(InputError, match="limited to"):
        read_model(tmp_path / "m.drn.gz")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("#states", 10**12, "declares 1000000000001 entries for state-to-choices.bin"),
        ("#branches", 4, "declares 4 transitions"),
        ("#choices", None, "malformed"),
        ("time", "stochastic", "only discrete-time"),
        ("branch-to-probability.bin", np.full(10, np.nan), "state 0, action go, target 1"),
        ("branch-to-target.bin", np.array([1, 2, 0, 1, 2**32]), "state 2, action go, target 4294967296"),
        ("state-to-choices.bin", np.array([0, 2, 4, 4]), "state 2 has no action"),
        ("choice-to-branches.bin", np.array([0, 3, 2, 4, 5]), "must ascend"),
    ],
)
def test_a_faulty_archive_is_refused(key, value, message, tmp_path):
    def change(members, index):
        if key in members:
            members[key] = value.tobytes()
        else:
            index["transition-system"][key] = value

    with pytest.raises(InputError, match=message):
        read_changed_archive(tmp_path, MODEL, change)


def read_changed_archive(folder, model, change):
    (file,) = convert(model, folder / "m.umb")
    with tarfile.open(file) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    change(members, index := json.loads(members["index.json"]))
    write_archive(file, members | {"index.json": json.dumps(index).encode()})
    return read_model(file)


def write_archive(file, members):
    with tarfile.open(file, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_absent_members_of_an_archive_have_their_defaults(tmp_path):
    model = build([[{0: 1}], [{0: 1}]], {"never": []}, rewards={"r": Reward(np.ones(2), np.zeros(2))})

    def strip(members, index):
        index["format-version"] = 0  # as umbi stamps it
        for name in list(members):
            if re.search("to-choices|to-branches|to-target|choices/values|aps/", name):
                del members[name]

    copy = read_changed_archive(tmp_path, model, strip)
    assert described(copy) == described(model) and copy.rewards["r"].state.tolist() == [1, 1]


def test_an_archive_may_have_fractions_and_rewards_on_transitions(tmp_path):
    model = build([[{0: 0.25, 1: 0.75}], [{1: 1}]], is_ordinary=True)

    def change(members, index):
        index["transition-system"]["branch-probability-type"] = {"type": "rational"}
        members["branch-to-probability.bin"] = np.array([1, 4, 3, 4, 1, 1]).tobytes()
        index["annotations"]["rewards"] = {"r": {"applies-to": ["branches"], "type": {"type": "double"}}}
        members["annotations/rewards/r/branches/values.bin"] = np.array([4.0, 8, 1]).tobytes()

    copy = read_changed_archive(tmp_path, model, change)
    assert described(copy) == described(model) and copy.rewards["r"].action.tolist() == [7, 1]


def test_a_drn_may_be_packed_as_storm_and_stormpy_pack_it(tmp_path):
    write_archive(tmp_path / "tar.drn.gz", {"model.drn": TEXTS["m.drn"].encode()})
    (tmp_path / "plain.drn.gz").write_text(TEXTS["m.drn"])
    for name in ("tar.drn.gz", "plain.drn.gz"):
        assert described(read_model(tmp_path / name)) == described(MODEL)


def test_storms_rewards_and_valuations_in_a_drn(tmp_path):
    def change(text):
        text = text.replace("@nr_states", "@reward_models\n cost \n@nr_states")
        text = text.replace("state 0 init", "state 0 [[1, 1], [0, 0]] init\n//[!b\t& x=-1]")
        text = text.replace("state 1 goal", "state 1 [[0, 2], [3, 3]] goal\n//[\t& x=0]")
        return text.replace("state 2", "state 2\n//[b\t& x=5]").replace("wait", "wait [0, [0.5, 0.5]]")

    model = read_changed(tmp_path, "m.drn", change)
    assert described(model) == described(MODEL) and model.name_state(1) == "state 1 (b=true, x=0)"
    assert list(model.rewards) == ["1", "cost"] and not model.rewards["1"].is_known
    assert [*model.rewards["cost"].state, *model.rewards["cost"].action] == [0, 3, 0, 0, 0.5, 0, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.sta", "(x)\n0:(1)\n1:(2)\n", "in m.sta, .*3 states"),
        ("m.sta", "(x)\n0:(1)\n1:(2)\n1:(3)\n", "each state needs one line"),
        ("m.srew", "3 1\n0 much\n", "in m.srew, line 2: .*STATE REWARD"),
        ("m.trew", "3 4 1\n1 1 2 5\n", "no such transition"),
    ],
)
def test_a_faulty_file_beside_a_tra_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_changed(tmp_path, "m.tra", str)
