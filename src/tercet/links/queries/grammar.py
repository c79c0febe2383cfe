"""The grammar of SPARQL 1.1 queries, with `<any name>` in place of an IRI, and the errors that point into a query.

It gives expressions no precedence, since Oxigraph evaluates them. It has no SERVICE, FROM or update, and Oxigraph sees
only text that is put together from its tokens.
"""

import re
from functools import cache

from lark import Lark, Tree, UnexpectedInput, UnexpectedToken

from tercet.errors import InputError

MAX_CHARACTERS, MAX_NESTING = 200_000, 64

# A constraint repeats the forms of an operand, so that the lexer knows whether a `<` after one starts a name.
_GRAMMAR = r"""
    start: (prefix | base)* (select | construct | describe | ask)
    prefix: PREFIX PREFIXED NAME
    base: BASE NAME
    select: SELECT (DISTINCT | REDUCED)? _selection _where _modifiers
    _selection: "*" | (VARIABLE | alias)+
    _where: WHERE? group
    construct: CONSTRUCT (template _where | WHERE group) _modifiers
    describe: DESCRIBE ("*" | (VARIABLE | NAME | PREFIXED)+) _where? _modifiers
    ask: ASK _where _modifiers
    alias: "(" _expression AS VARIABLE ")"
    template: "{" _triples? "}"

    _modifiers: _grouped _ordered values?
    _grouped: grouping? having?
    _ordered: order? _slice
    _slice: (limit offset? | offset limit?)?
    grouping: GROUP BY (VARIABLE | alias | _constraint)+
    having: HAVING _constraint+
    order: ORDER BY (VARIABLE | DIRECTION? _constraint)+
    limit: LIMIT INTEGER
    offset: OFFSET INTEGER

    group: "{" (select | _triples? _further*) "}"
    _further: _part "."? _triples?
    _part: union | optional | minus | graph | filter | bind | values
    union: group (UNION group)*
    optional: OPTIONAL group
    minus: MINUS group
    graph: GRAPH (VARIABLE | NAME | PREFIXED) group
    filter: FILTER _constraint
    bind: BIND alias
    values: VALUES (VARIABLE "{" _value* "}" | "(" VARIABLE* ")" "{" ("(" _value* ")")* "}")
    _value: NAME | PREFIXED | LITERAL | UNDEF

    _triples: statement ("." statement)* "."?
    statement: (_term | blank | collection) _properties | blank | collection
    _properties: objects (";" objects?)*
    objects: (either | VARIABLE) _node ("," _node)*
    _node: _term | blank | collection
    _term: VARIABLE | NAME | PREFIXED | LITERAL | BLANK
    blank: "[" _properties? "]"
    collection: "(" _node* ")"

    either: sequence ("|" sequence)*
    sequence: _directed ("/" _directed)*
    _directed: _repeated | inverse
    inverse: "^" _repeated
    _repeated: _primary | repeat
    repeat: _primary ("*" | "+" | "?")
    _primary: link | excluded | bracketed
    bracketed: "(" either ")"
    excluded: "!" (_avoided | "(" (_avoided ("|" _avoided)*)? ")")
    _avoided: "^"? link
    link: NAME | PREFIXED | A

    _constraint: "(" _expression ")" | function "(" _arguments? ")" | exists
    _expression: _compared (LOGICAL _compared)*
    _compared: _signed (OPERATOR _signed)* _among? | SIGN? exists
    _among: NOT? IN "(" _listed? ")"
    _signed: SIGN? _operand
    _operand: VARIABLE | NAME | PREFIXED | LITERAL | "(" _expression ")" | call
    call: function "(" _arguments? ")"
    function: FUNCTION | AGGREGATE | NAME | PREFIXED
    _arguments: DISTINCT? _listed (";" SEPARATOR "=" LITERAL)?
    _listed: "*" | _expression ("," _expression)*
    exists: NOT? EXISTS group

    VARIABLE: /[?$]\w+/
    NAME: /<(\\[^\n]|[^>\\\n])*>/
    PREFIXED.2: /([^\W\d_]([\w.-]*[\w-])?)?:((\\[^\w\s]|\\_|[\w:%-]|\.+(?=[\w:%\\-]))*)/
    BLANK: /_:\w([\w.-]*[\w-])?/
    LITERAL: STRING (/\s*@[A-Za-z]+(-[A-Za-z0-9]+)*/ | /\s*\^\^\s*/ (NAME | PREFIXED))? | NUMBER | /(true|false)\b/i
    STRING: /("{3}("{0,2}([^"\\]|\\.))*"{3}|'{3}('{0,2}([^'\\]|\\.))*'{3}|"([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*')/
    NUMBER: /[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)[eE][+-]?[0-9]+|[0-9]*\.[0-9]+|[0-9]+)/
    INTEGER: /[0-9]{1,18}\b/
    LOGICAL: /&&|\|\||!?=/
    OPERATOR: /[<>]=?|[-+*\/]/
    SIGN: /[!+-]/
    A: /a\b/
    %ignore /\s+|#[^\n\r]*/
"""
_KEYWORDS = (
    "AS ASK BASE BIND BY CONSTRUCT DESCRIBE DISTINCT EXISTS FILTER GRAPH GROUP HAVING IN LIMIT MINUS NOT OFFSET "
    "OPTIONAL ORDER PREFIX REDUCED SELECT SEPARATOR UNDEF UNION VALUES WHERE"
)
_WORDS = {word: word for word in _KEYWORDS.split()} | {
    "DIRECTION": "ASC|DESC",
    "AGGREGATE": "COUNT|SUM|MIN|MAX|AVG|SAMPLE|GROUP_CONCAT",
    "FUNCTION": "STR|LANG|LANGMATCHES|DATATYPE|BOUND|IRI|URI|BNODE|RAND|ABS|CEIL|FLOOR|ROUND|CONCAT|SUBSTR|STRLEN|"
    "REPLACE|UCASE|LCASE|ENCODE_FOR_URI|CONTAINS|STRSTARTS|STRENDS|STRBEFORE|STRAFTER|YEAR|MONTH|DAY|HOURS|MINUTES|"
    "SECONDS|TIMEZONE|TZ|NOW|UUID|STRUUID|MD5|SHA1|SHA256|SHA384|SHA512|COALESCE|IF|STRLANG|STRDT|SAMETERM|ISIRI|"
    "ISURI|ISBLANK|ISLITERAL|ISNUMERIC|REGEX",
}
_SPOKEN = {
    "VARIABLE": "a ?variable",
    "NAME": "a <name>",
    "PREFIXED": "a prefix:name",
    "LITERAL": "a literal",
    "INTEGER": "a whole number",
    "DIRECTION": "ASC or DESC",
    "$END": "the end",
    **dict.fromkeys(("FUNCTION", "AGGREGATE"), "a function"),
    **dict.fromkeys(("LOGICAL", "OPERATOR", "SIGN"), "an operator"),
}
_FORBIDDEN = {
    "SERVICE|FROM": "a query reads the run's own graph, and never another",
    "INSERT|DELETE|LOAD|CLEAR|DROP|CREATE|ADD|MOVE|COPY|WITH": "a query never changes the run; `update` adds facts",
}
_SHOWN = 30


def parse_tokens(text: str) -> Tree:
    """With every token kept."""
    if not isinstance(text, str):
        raise InputError(f"a query must be text, got a {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the query is longer than the limit of {MAX_CHARACTERS:,} characters")
    if stray := re.search("[\ud800-\udfff]", text):
        raise refusal("this is not valid Unicode", text, stray.start())
    parser, depth = _parser().parse_interactive(text), 0
    try:
        for token in parser.iter_parse():
            depth += (token in ("{", "(", "[")) - (token in ("}", ")", "]"))
            if depth > MAX_NESTING:
                raise refusal(f"the query is nested deeper than the limit of {MAX_NESTING}", text, token.start_pos or 0)
        return parser.feed_eof()
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        at = len(text.rstrip()) if ended else error.pos_in_stream or 0
        raise refusal(_complaint(text[at:], parser.accepts()), text, at) from None


def refusal(cause: str, text: str, at: int) -> InputError:
    """An error that points at a position: by line and column, and by quoting the text from there."""
    start, ahead = text.rfind("\n", 0, at) + 1, text[at:].partition("\n")[0].rstrip()
    quote = f"`{ahead[:_SHOWN]}{'...' * (len(ahead) > _SHOWN)}`" if ahead else "the end"
    return InputError(f"column {at - start + 1}, at {quote}: {cause}", line=text.count("\n", 0, at) + 1)


@cache
def _parser() -> Lark:
    words = "".join(f"{terminal}: /({spellings})\\b/i\n" for terminal, spellings in _WORDS.items())
    return Lark(_GRAMMAR + words, parser="lalr", keep_all_tokens=True, maybe_placeholders=False)


def _complaint(rest: str, expected: set[str]) -> str:
    for keywords, cause in _FORBIDDEN.items():
        if keyword := re.match(rf"({keywords})\b", rest, re.IGNORECASE):
            return f"{keyword[0].upper()} is refused: {cause}"
    if "NAME" in expected and rest.startswith("<"):
        return "syntax error: this <name> is not closed"
    signs = {
        terminal.name: terminal.pattern.value for terminal in _parser().terminals if terminal.pattern.type == "str"
    }
    words = {
        f"`{signs[token]}`" if token in signs else _SPOKEN.get(token, token)
        for token in expected - {"A", "BLANK", *(["PREFIXED"] if "NAME" in expected else [])}
    }
    return f"syntax error: expected {' or '.join(sorted(words))}"
