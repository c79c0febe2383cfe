"""Which column is which: by the header, by the values, or by asking."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet import InputError
from tercet.graph.graph import Facts
from tercet.io.options import ReadOptions
from tercet.io.sources import read_split

ROWS = 300


def columns_of(seed, numbered):
    rng = np.random.default_rng(seed)
    heads, tails, relations = rng.integers(60, size=ROWS), rng.integers(60, size=ROWS), rng.integers(5, size=ROWS)
    return {
        "head": heads if numbered else [f"n{at}" for at in heads],
        "tail": tails if numbered else [f"n{at}" for at in tails],
        "relation": relations if numbered else [f"verb_{'abcde'[at]}" for at in relations],
        "fraction": rng.random(ROWS).round(3),
        "signed": rng.choice([-3, -1, 2, 5], ROWS),
        "stamp": rng.integers(10**9, 2 * 10**9, ROWS),
        "date": np.datetime64("2020-01-01") + rng.integers(900, size=ROWS).astype("timedelta64[D]"),
        "step": np.sort(rng.integers(1000, 1200, ROWS)),
    }


def text_of(columns, order, header=""):
    return header + "".join("\t".join(map(str, row)) + "\n" for row in zip(*map(columns.get, order), strict=True))


def roles(read):
    return [role for _, role in read.reading["roles"]]


def suggestions(error):
    """The options in a message, each as keywords of read_triples."""
    for suggestion in re.findall(r"--columns [^;]+", error.cause):
        flags = (part.split(" ", 1) for part in suggestion.split("--")[1:])
        yield {flag: shlex.split(text) if flag == "columns" else shlex.split(text)[0] for flag, text in flags}


ROLE_OF = {"fraction": "weight", "signed": "weight", "stamp": "time", "date": "time", "step": "time"}
SETTLED = [
    "head relation tail",
    "head tail",
    *(f"head tail {measure}" for measure in ROLE_OF),
    *(f"head relation tail {measure}" for measure in ROLE_OF),
    "head tail fraction stamp",
    "head tail date signed",
    "head relation tail date fraction",
    "stamp head tail",
    "head fraction tail",
]


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("order", SETTLED)
def test_values_settle_a_table_without_a_header(write, order, numbered):
    for seed in range(3):
        read = tercet.read_triples(write("a.txt", text_of(columns_of(seed, numbered), order.split())))
        assert roles(read) == [ROLE_OF.get(name, name) for name in order.split()]


@pytest.mark.parametrize("header", ["", "foo\tbar\tbaz"])
@pytest.mark.parametrize("order", ["head tail relation", "relation head tail", "head tail relation stamp"])
def test_a_suggested_choice_of_columns_is_right(write, order, header):
    columns = columns_of(0, numbered=False)
    header = header and header + "\tqux" * (len(order.split()) - 3) + "\n"
    path = write("a.txt", text_of(columns, order.split(), header))
    with pytest.raises(InputError) as refusal:
        tercet.read_triples(path)
    (options,) = suggestions(refusal.value)
    facts = set(zip(columns["head"], columns["relation"], columns["tail"], strict=True))
    assert set(tercet.read_triples(path, **options)) == facts


@pytest.mark.parametrize(
    ("order", "numbered", "readings"),
    [
        ("head tail relation", True, ["head tail relation", "head tail weight", "head tail time"]),
        ("head relation tail shuffled", False, ["head relation tail weight", "head relation tail time"]),
        ("user item fraction", False, ["head tail weight", "head relation tail"]),
    ],
)
def test_where_several_readings_fit_each_gets_its_options(write, order, numbered, readings):
    columns = columns_of(1, numbered)
    columns |= {"shuffled": np.random.default_rng(0).permutation(columns["step"]), "user": columns["head"]}
    columns["item"] = [f"thing{name}" for name in columns["tail"]]
    path = write("a.txt", text_of(columns, order.split()))
    with pytest.raises(InputError) as refusal:
        tercet.read_triples(path)
    assert [" ".join(roles(tercet.read_triples(path, **options))) for options in suggestions(refusal.value)] == readings


@pytest.mark.parametrize(
    "facts",
    [
        [(0, 0, 1), (1, 0, 2), (2, 1, 3), (3, 1, 0)],
        [("mira", "age", 31), ("noor", "age", 25), ("noor", "height", 1.7)],
        [(f"p{at}", "born_on", f"19{at + 10}-03-04") for at in range(40)],
        [(f"p{at}", f"{'lives' if at % 2 else 'works'}_in", f"town{at % 3}") for at in range(40)],
        [("mira", f"property{at}", f"value{at}") for at in range(30)],
        [(name, "type", "Property") for name in "pqrs"] + [(f"a{at}", "pqrs"[at % 4], f"b{at}") for at in range(20)],
        [(at, at % 7, 1000 + at * 7 % 90) for at in range(200)],
        [("start", "precedes", "end")],
        [("p1", "knows", "p2"), ("p3", "knows", "p4")],
    ],
)
def test_head_relation_tail_stays_where_nothing_speaks_against_it(write, facts):
    expected = [tuple(map(str, fact)) for fact in facts]
    path = write("a.tsv", "".join("\t".join(fact) + "\n" for fact in expected))
    assert list(tercet.read_triples(path)) == list(tercet.read_triples(facts)) == expected


@pytest.mark.parametrize("text", ["node1,node2\nnode3,node4\n", "u,v\nv,w\n", "a,b\nsource,target\n", "s1,s2\ns2,x\n"])
def test_names_that_look_like_a_header_of_pairs(write, text):
    assert len(tercet.read_triples(write("a.csv", text))) == 2


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("drug,disease", "velamide,flu", "head tail"),
        ("wer,wen", "p1,p2", "head tail"),
        ("drug,target,affinity", "velamide,VLM,0.5", "head tail unused"),
        ("from_address,to_address,value,block_timestamp", "x,y,3,1700000000", "head tail weight time"),
        ("edge_id,source,target", "1,a,b", "unused head tail"),
        ("source,target,travel_time", "a,b,12", "head tail unused"),
        ("src,dst,t", "a,b,12", "head tail time"),
        ("head,relation,tail,score", "a,r,b,-2.5", "head relation tail unused"),
        ("node1,node2,start,end", "a,b,3,4", "head tail unused unused"),
        ("drug,relation,disease,date", "velamide,treats,flu,2024-01-01", "head relation tail time"),
        ("subject,relation,target", "a,r,b", "head relation tail"),
        ("source,target,year,month,day", "a,b,2020,3,4", "head tail time unused unused"),
    ],
)
def test_header_words(write, header, row, expected):
    assert " ".join(roles(tercet.read_triples(write("a.csv", f"{header}\n{row}\n")))) == expected


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("from,to,verb\na,b,knows\nb,c,likes\n", ["head tail relation", "head tail unused"]),
        ("source,target,label\na,b,1\nb,c,0\n", ["head tail truth", "head tail relation"]),
        (
            "drug,target,effect\na,b,blocks\nc,d,opens\n",
            ["head tail relation", "head tail unused", "head relation tail"],
        ),
    ],
)
def test_a_column_that_may_be_the_relation(write, text, readings):
    path = write("a.csv", text)
    with pytest.raises(InputError) as refusal:
        tercet.read_triples(path)
    assert [" ".join(roles(tercet.read_triples(path, **options))) for options in suggestions(refusal.value)] == readings


@pytest.mark.parametrize(
    "text",
    [
        "order_id,customer_id,product_id,quantity\n1,1,2,3\n2,2,1,1\n",
        "SUID,interaction,name,shared name\n1,pp,a (pp) b,a (pp) b\n2,pp,b (pp) c,b (pp) c\n",
        "x,mira,knows,tobin\nx,tobin,knows,noor\ny,noor,advises,mira\n",
        "id,name,age\n1,mira,31\n2,noor,25\n",
    ],
)
def test_nothing_is_suggested_that_the_values_do_not_support(write, text):
    with pytest.raises(InputError) as refusal:
        tercet.read_triples(write("a.csv", text))
    assert list(suggestions(refusal.value)) == []


@pytest.mark.parametrize("slip", ["#DIV/0!", "about 3", "inf"])
def test_a_slip_among_weights_is_refused_and_changes_no_role(write, slip):
    with pytest.raises(InputError, match=r"line 2: .*column '2'"):
        tercet.read_triples(write("a.csv", f"a,b,0.5\nb,c,{slip}\nc,d,1.5\nd,a,2\n"))


def test_ids_that_pandas_wrote_as_fractions(write):
    assert tercet.read_triples(write("a.csv", "source,target\n1,2.0\n2,10.0\n")).entities == ["1", "10", "2"]


def test_a_header_of_pairs_in_unknown_words_is_asked_about(write):
    names = ["ada", "bram", "cleo", "dov", "esra", "finn"]
    path = write("a.csv", "wer,wen\n" + "".join(f"{a},{b}\n" for a in names for b in names if a != b))
    with pytest.raises(InputError, match="looks like a header") as refusal:
        tercet.read_triples(path)
    assert [len(tercet.read_triples(path, **options)) for options in suggestions(refusal.value)] == [30, 31]


@pytest.mark.parametrize(
    ("header", "options", "first"),
    [
        ("user,item", {}, "user:1 item:1"),
        ("customer_id,product_id", {}, "customer:1 product:1"),
        ("userid,boatId", {}, "user:1 boat:1"),
        ("userId,movieId", {"kinds": "none"}, "1 1"),
        ("userId,movieId", {"kinds": "viewer,film"}, "viewer:1 film:1"),
        ("user_id,friend_id", {}, "1 1"),
        ("paper_id,cited_paper_id", {}, "1 1"),
        ("caller,callee", {}, "1 1"),
        ("clinic,supplier", {"kinds": "none"}, "1 1"),
    ],
)
def test_kinds_from_a_header(write, header, options, first):
    head, _, tail = next(iter(tercet.read_triples(write("a.csv", f"{header}\n1,1\n1,2\n"), **options)))
    assert f"{head} {tail}" == first


def test_ends_that_are_numbered_apart_need_kinds():
    rng = np.random.default_rng(0)
    pairs = np.stack([rng.integers(40, size=900), rng.integers(70, size=900)], axis=1)
    with pytest.raises(InputError, match=r"--kinds user item.*--kinds none"):
        tercet.read_triples(pairs)
    assert len(tercet.read_triples(pairs, kinds=("user", "item")).entities) == 110
    assert len(tercet.read_triples(pairs, kinds="none").entities) == 70


def test_several_files_have_one_relation_each(write, cli):
    files = [write("Rated.csv", "userId,itemId,date\n1,1,1970-01-03\n"), write("friends.tsv", "user1\tuser2\n1\t2\n")]
    graph = read_split(files).graph
    assert graph.named(graph.triples) == [("user:1", "Rated", "item:1"), ("user:1", "friends", "user:2")]
    assert (graph.kinds.names, graph.kinds.of_entity.tolist()) == (["item", "user"], [0, 1, 1])
    assert graph.facts.times.tolist() == [2 * 86400] * 2
    out = cli("inspect", *files, "--kinds", "user", "item").out
    assert "first fact: (user:1, friends, user:2)" in out
    assert "friends.tsv: facts without a time, taken as earliest: 1" in out
    with pytest.raises(InputError, match=r"other\.csv: nothing says which kind of thing '1' is"):
        read_split([*files, write("other.csv", "source,target\n1,2\n")])


def test_several_files_named_as_splits_are_splits(write):
    split = read_split([write("test.tsv", "a\tc\n"), write("train.tsv", "a\tb\nb\tc\n")])
    assert (split.graph.relations, len(split.graph.facts), len(split.test)) == (["linked_to"], 2, 1)


def test_options_choose_and_turn_off():
    frame = pd.DataFrame({"source": ["a", "a"], "target": ["b", "b"], "date": [1, 2], "weight": [-1, 1], "km": [5, 7]})
    assert list(tercet.read_triples(frame, time="none", weight="none", relation="near")) == [("a", "near", "b")]
    facts = tercet.read_triples(frame, time="km", weight=2).graph.facts
    assert (facts.times.tolist(), facts.weights.tolist()) == ([5, 7], [1, 2])
    for options, cause in [
        ({"time": "source"}, "."),
        ({"kinds": ["user"]}, "two words"),
        ({"weight": "x"}, "no column"),
    ]:
        with pytest.raises(InputError, match=cause):
            tercet.read_triples(frame, **options)
    with pytest.raises(InputError, match="--columns head tail"):
        tercet.read_triples(pd.DataFrame({"head": ["a"], "relation": ["r"], "tail": ["b"]}), relation="near")


def test_the_summary_says_what_became_of_weights_and_times(write, cli):
    path = write("a.csv", "source,target,weight,day\na,b,2,5\nb,a,1,5\nb,c,-1,\nc,d,,3\n")
    assert read_split(path, ReadOptions(undirected=True)).graph.facts.times.tolist() == [5, 3, 3]
    out = cli("inspect", path, "--undirected").out
    assert "3 events" in out
    assert "head = source; tail = target; weight = weight; time = day; undirected" in out
    for note in ("taken as earliest: 1", "without a weight, given 1: 1", "such as linked_to_negative: 1"):
        assert note in out


SMALL = st.integers(0, 2)


@given(st.lists(st.tuples(SMALL, SMALL, SMALL, st.sampled_from([-0.0, 0.0, 0.5, 1e9]), SMALL), max_size=30))
def test_distinct_events_match_a_dictionary(rows):
    expected = {}
    for head, relation, tail, time, weight in rows:
        key = (relation, frozenset([head, tail]) if relation == 1 else (head, tail), time)
        *first, largest = expected.get(key, (head, relation, tail, time, weight))
        expected[key] = (*first, max(weight, largest))
    table = np.array(rows).reshape(-1, 5)
    facts = Facts(table[:, :3].astype(np.int32), table[:, 3], table[:, 4].astype(np.float32)).distinct(undirected=(1,))
    assert list(zip(*facts.triples.T, facts.times, facts.weights, strict=True)) == list(expected.values())
