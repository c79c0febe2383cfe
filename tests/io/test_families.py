"""Files as other tools write them."""

import numpy as np
import pytest

import tercet
from tercet.io.options import ReadOptions
from tercet.io.sources import read_split

LINK = "linked_to"


def links(text, relation=LINK):
    return [(pair.split()[0], relation, pair.split()[1]) for pair in text.split(",")]


def case(name, text, triples, **more):
    return pytest.param(name, text, triples, more, id=name)


CASES = [
    case(
        "gephi-unlabelled.csv",
        "Source,Target,Type,Id,Label,timeset,Weight\n1,2,Undirected,0,,,2.0\n2,3,Undirected,1,,,1.0\n",
        links("1 2,2 3"),
        weights=[2, 1],
        undirected=[LINK],
    ),
    case("gephi-short.csv", "Source;Target;Type\na;b;Directed\nb;c;Directed\n", links("a b,b c")),
    case(
        "gephi-kinds.csv",
        "Source,Target,Type,Kind,Id,Label,Weight\na,b,Directed,eats,0,,1\nb,c,Undirected,near,1,,1\n",
        [("a", "eats", "b"), ("b", "near", "c")],
        weights=[1, 1],
        undirected=["near"],
    ),
    case(
        "gephi-mixed.csv",
        "Source,Target,Type,Label\na,b,Directed,\nb,c,Undirected,\nc,d,Directed,eats\n",
        [*links("a b,b c"), ("c", "eats", "d"), ("c", LINK, "b")],
    ),
    case(
        "neo4j-admin.csv",
        ":START_ID,role,:END_ID,:TYPE\nmira,Neo,tt01,ACTED_IN\nnoor,,tt01,DIRECTED\n",
        [("mira", "ACTED_IN", "tt01"), ("noor", "DIRECTED", "tt01")],
    ),
    case(
        "neo4j-id-spaces.csv",
        "actor:START_ID(Actor),type,:END_ID(Movie),:TYPE,stars:int\n1,lead,1,ACTED_IN,3\n2,extra,1,ACTED_IN,5\n",
        [("Actor:1", "ACTED_IN", "Movie:1"), ("Actor:2", "ACTED_IN", "Movie:1")],
        weights=[3, 5],
    ),
    case(
        "neo4j-apoc.csv",
        '"_id","_labels","name","born","_start","_end","_type","source","target"\n'
        '"0",":Person:Actor","Mira","1964",,,,,\n"1",":Film","Tides","",,,,,\n,,,,"0","1","ACTED_IN","imdb","all"\n',
        [("0", "ACTED_IN", "1")],
        labels={"0": "Mira", "1": "Tides"},
        types={"Person": ["0"], "Actor": ["0"], "Film": ["1"]},
    ),
    case(
        "kgx.tsv",
        "id\tsubject\tpredicate\tobject\trelation\tnegated\tsubject_category\tobject_category\tprovided_by\n"
        "e1\tG:1\tbiolink:causes\tD:1\tRO:1\t\tbiolink:Gene\tbiolink:Disease\tx\n"
        "e2\tG:1\tbiolink:causes\tD:2\tRO:1\ttrue\tbiolink:Gene\tbiolink:Disease\tx\n",
        [("G:1", "biolink:causes", "D:1")],
    ),
    case(
        "kgtk.tsv",
        "id\tnode1\tlabel\tnode2\tnode1;label\tlabel;label\tsource\ne1\tQ1\tP31\tQ5\tMira\tis a\twd\n",
        [("Q1", "P31", "Q5")],
        labels={"Q1": "Mira"},
    ),
    case(
        "primekg-without-index.csv",
        "relation,x_id,x_type,x_name,y_id,y_type,y_name\nbinds,4,gene,VLM,9,gene,TRX\nshows,4,illness,flu,9,sign,ache\n",
        [("gene:4", "binds", "gene:9"), ("illness:4", "shows", "sign:9")],
        labels={"gene:4": "VLM", "illness:4": "flu", "gene:9": "TRX", "sign:9": "ache"},
    ),
    case(
        "snap.txt",
        "# Directed graph (each unordered pair of nodes is saved once): web.txt \r\n# Links from page to page\r\n"
        "# Nodes: 3 Edges: 2\r\n# FromNodeId\tToNodeId\r\n30\t1412\r\n30\t3352\r\n",
        links("30 1412,30 3352"),
    ),
    case(
        "snap-undirected.txt",
        "# Undirected graph: dblp.txt\n# DBLP\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n0\t2\n",
        links("0 1,0 2"),
        undirected=[LINK],
    ),
    case("snap-spaces.txt", "# votes from A to B\n# FromNodeId\tToNodeId\n0 1\n0 2\n", links("0 1,0 2")),
    case("snap-no-header.txt", "# Nodes: 3\n#\n0 1\n0 2\n", links("0 1,0 2")),
    case(
        "snap-signed.txt",
        "# Directed graph: soc-sign\n# FromNodeId\tToNodeId\tSign\n0\t1\t-1\n2\t3\t1\n",
        [("0", "linked_to_negative", "1"), ("2", LINK, "3")],
        weights=[1, 1],
    ),
    case(
        "snap-bitcoin.csv",
        "6,2,4,1289241911.72836\n6,5,2,1289241941.53378\n1,15,-1,1289243140.39049\n4,3,7,1289245277.36975\n",
        [*links("6 2,6 5"), ("1", "linked_to_negative", "15"), ("4", LINK, "3")],
        weights=[4, 2, 1, 7],
        first_time=1289241911.72836,
    ),
    case(
        "snap-reddit.tsv",
        "SOURCE_SUBREDDIT\tTARGET_SUBREDDIT\tPOST_ID\tTIMESTAMP\tPROPERTIES\nchess\tgo\t1\t1970-01-02 00:00:01\t3,4\n",
        links("chess go"),
        first_time=86401,
    ),
    case("out.konect", "% sym unweighted\n% 2 3 3\n1 2 \n1 3 \n", links("1 2,1 3"), undirected=[LINK]),
    case("out.konect-tabs", "% asym positive\n% 2 3 3\n1\t2\t4\n1\t3\t1\n", links("1 2,1 3"), weights=[4, 1]),
    case(
        "out.konect-bipartite",
        "% bip multiweighted\n1 1 5 978300760\n1 2 3 978302109\n",
        links("left:1 right:1,left:1 right:2"),
        weights=[5, 3],
        first_time=978300760,
    ),
    case(
        "string.txt",
        "protein1 protein2 combined_score\n9606.ENSP01 9606.ENSP02 173\n9606.ENSP02 9606.ENSP01 173\n",
        links("9606.ENSP01 9606.ENSP02,9606.ENSP02 9606.ENSP01"),
        weights=[173, 173],
    ),
    case(
        "string-web.tsv",
        "#node1\tnode2\tnode1_string_id\tnode2_string_id\tmix\tcombined_score\nVLM\tTRX\tE1\tE2\t0.1\t0.5\n",
        links("VLM TRX"),
        weights=[0.5],
    ),
    case(
        "string-actions.txt",
        "item_id_a\titem_id_b\tmode\taction\tis_directional\tscore\n9.E1\t9.E2\tbinding\t\tf\t165\n",
        [("9.E1", "binding", "9.E2")],
        weights=[165],
    ),
    case(
        "networkx.edgelist",
        "# made by hand\na b {'weight': 3, 'kind': 'knows'}\nb c {}\nc d {'weight': np.float64(0.5)}\n",
        [("a", "knows", "b"), *links("b c,c d")],
        weights=[3, 1, 0.5],
    ),
    case("networkx-commas.csv", "a,b,{'weight': 2, 'x': 1}\nb,c,{'weight': 4}\n", links("a b,b c"), weights=[2, 4]),
    case(
        "networkx-weighted.txt", "a b 3.0\nb c 1.0\nc d 2.0\nd a 7.0\n", links("a b,b c,c d,d a"), weights=[3, 1, 2, 7]
    ),
    case("networkx.adjlist", "#-c\n# GMT\n#\na b c\nb c\nc\n", links("a b,a c,b c")),
    case("pandas.csv", ",source,target,weight\n0,a,b,2\n1,b,c,3\n", links("a b,b c"), weights=[2, 3]),
    case(
        "cytoscape.sif",
        "gene one\tpp\tgene two\tgene three\r\nalone\r\n",
        [("gene one", "pp", "gene two"), ("gene one", "pp", "gene three")],
    ),
    case(
        "movielens.csv",
        "userId,movieId,rating,timestamp\n1,1,4.0,964982703\n2,1,4.5,964981247\n",
        links("user:1 movie:1,user:2 movie:1"),
        weights=[4, 4.5],
        first_time=964982703,
    ),
    case(
        "movielens-tags.csv",
        "userId,movieId,tag,timestamp\n2,60756,funny,1445714994\n2,2,long,1445714996\n",
        links("user:2 movie:60756,user:2 movie:2"),
        first_time=1445714994,
    ),
    case(
        "movielens.dat",
        "1::1193::5::978300760\n1::661::3::978302109\n2::914::3::978301968\n",
        links("user:1 item:1193,user:1 item:661,user:2 item:914"),
        options={"kinds": ("user", "item")},
        weights=[5, 3, 3],
        first_time=978300760,
    ),
    case("lastfm.dat", "userID\tfriendID\n2\t275\n275\t2\n", links("2 275,275 2")),
    case("books.csv", '"User-ID";"ISBN";"Book-Rating"\n"7";"034X";"5"\n', links("user:7 isbn:034X"), weights=[5]),
    case("kgtk-literal.tsv", "node1\tlabel\tnode2\nQ1\tlabel\t'Mira'@en\n", [("Q1", "label", "'Mira'@en")]),
    case("cypher.csv", "a.name,type(r),b.name\nMira,KNOWS,Noor\n", [("Mira", "KNOWS", "Noor")]),
    case("ldbc.csv", "Person.id|Person.id\n933|4139\n", links("933 4139")),
    case("gephi-matrix.csv", ";A;B\nA;0;2\nB;1;0\n", links("A B,B A"), weights=[2, 1]),
    case("pandas-unnamed.csv", "0,1\na,b\nb,c\n", links("a b,b c")),
    case("log.txt", "a b 1970-01-01 00:01:00\nb c 1970-01-02 00:00:00\n", links("a b,b c"), first_time=60),
    case("gremlin.csv", "~id,~from,~to,~label,dist:int\n9,1,3,route,809\n", [("1", "route", "3")]),
    case("elliptic.csv", "txId1,txId2\n900,901\n901,902\n", links("900 901,901 902")),
    case(
        "contacts.dat",
        "1246262420 1336 1337\n1246262440 1337 1338\n",
        links("1336 1337,1337 1338"),
        first_time=1246262420,
    ),
    case(
        "careers.csv",
        "person,company,from,to,relation\nmira,kelp,2001-01-01,2003-01-01,ran\n",
        [("mira", "ran", "kelp")],
        options={"columns": ["person", "relation", "company"]},
    ),
]


@pytest.mark.parametrize(("name", "text", "triples", "more"), CASES)
def test_a_file_of_another_tool(write, name, text, triples, more):
    read = tercet.read_triples(write(name, text), **more.get("options", {}))
    graph = read.graph
    assert list(read) == triples
    assert (None if graph.facts.weights is None else graph.facts.weights.tolist()) == more.get("weights")
    assert (None if graph.facts.times is None else graph.facts.times[0]) == more.get("first_time")
    assert [graph.relations[at] for at in graph.undirected] == more.get("undirected", [])
    assert graph.labels == more.get("labels", {})
    assert more.get("types", graph.types) == graph.types


def test_an_openke_folder(write):
    write("data/entity2id.txt", "3\na\t0\nb\t1\nc\t2\n")
    write("data/test2id.txt", "1\n2 0 1\n")
    folder = write("data/train2id.txt", "2\n0 1 0\n1 2 1\n").parent
    with pytest.raises(tercet.InputError, match=r"--columns 0 2 1$"):
        read_split(folder)
    split = read_split(folder, ReadOptions(columns=[0, 2, 1]))
    assert split.graph.named(split.triples("train", "test")) == [("0", "0", "1"), ("1", "1", "2"), ("2", "1", "0")]


PUBLISHED = [
    *(
        (f"pairs/{name}.tsv.gz", {"undirected": True}, "head tail")
        for name in ("usair", "pb", "yeast", "power", "router")
    ),
    ("pairs/gowalla", {"kinds": ("user", "item")}, "head tail"),
    ("time/collegemsg.tsv.gz", {}, "head tail time"),
    ("time/icews14", {}, "head relation tail time"),
    ("kg/wn18rr", {}, "head relation tail"),
    ("kg/countries-s3", {}, "head relation tail"),
    ("tables/air-routes/edges.csv.gz", {}, "unused head tail relation unused"),
]


@pytest.mark.parametrize(("path", "options", "roles"), PUBLISHED)
def test_published_files_get_their_roles(shared_data, path, options, roles):
    for file in read_split(shared_data / path, ReadOptions(**options)).graph.reading["files"]:
        assert [role for _, role in file["roles"]] == roles.split()


def test_gowalla_without_kinds_is_not_taken_for_one_sort_of_thing(shared_data):
    with pytest.raises(tercet.InputError, match="--kinds user item"):
        read_split(shared_data / "pairs/gowalla")


def test_air_routes_as_tables_and_as_graphml(shared_data):
    folder = shared_data / "tables/air-routes"
    tables = read_split(folder / "edges.csv.gz", ReadOptions(labels=folder / "nodes.csv.gz")).graph
    for graph in (tables, read_split(folder / "small.graphml.gz").graph):
        assert (graph.labels["1"], "1" in graph.types["airport"], "route" in graph.relations) == ("ATL", True, True)
        runways = graph.attributes["runways"]
        assert runways.values[np.flatnonzero(runways.entities == graph.entities.index("1"))].tolist() == [5]
        assert (graph.attributes["country"].type, graph.attributes["desc"].type) == ("category", "text")
