"""A made-up device, and selectors for it: some written out, and any number drawn at random."""

import random

DRIVER = "made.test"
OTHER = "other.test"
ATTRIBUTES = {
    "yes": {"bool": True},
    "no": {"bool": False},
    "index": {"int": 3},
    "least": {"int": -(2**63)},
    "product": {"string": "NVIDIA A100-SXM4"},
    "empty": {"string": ""},
    "amount": {"string": "16Gi"},
    "release": {"string": "8.0.0"},
    "capability": {"version": "8.0.0"},
    "candidate": {"version": "8.0.0-rc.2+b7"},
}
CAPACITIES = {"memory": {"value": "16Gi"}, "cores": {"value": "100"}, "none": {"value": "0"}}
DEVICE = {
    "name": "only",
    "attributes": {f"{DRIVER}/{name}": value for name, value in ATTRIBUTES.items()}
    | {f"{OTHER}/index": {"int": 4}},
    "capacity": {f"{DRIVER}/{name}": value for name, value in CAPACITIES.items()},
}

# One to a line. @ stands for the driver's attributes, and # for its capacities.
WRITTEN_LINES = r"""
device.driver == 'made.test' && @.product != "NVIDIA"
@.product.lowerAscii().matches('^.*a100.*$') && (@.index == 0 || @.index == 3)
#.memory.isGreaterThan(quantity("10Gi")) && #.cores.compareTo(quantity('100')) >= 0
device.attributes[device.driver]['index'] == 3
device.attributes['other.test'].index == 4
device.attributes['unknown.test'].index == 4
device.attributes.unknown.index == 4
has(device.attributes['unknown.test'].index)
has(@.memory) || 'index' in #
@.index
@.missing || true
@.missing && false
@.missing || false
@.index || true
@.index && true
@.missing ? true : true
@.index ? true : true
true ? true : @.missing
@.index == '3'
@.yes == 1
@.capability == '8.0.0'
@.capability != '8.0.0'
'8.0.0' == @.capability
#.cores == @.index
#.cores != @.index
@.index == #.cores
@.capability == #.cores
@.capability < @.candidate
@.capability.isGreaterThan(#.cores)
@.index.isGreaterThan(@.index)
@.no < @.yes
@.index in []
@.missing in []
@.missing in [1]
3 in [@.index, @.missing]
3 in [@.product, @.index]
@.yes in [1]
@.capability in [semver('8.0.0')]
#.cores in [quantity('0.1k')]
!!@.index == 3
--@.product == @.product
-@.least == 0
-@.yes == 0
-9223372036854775808 == @.least
0x1F == 31 && 010 == 10 && - 3 == -@.index
1 < 2 == true
true || false && false
false ? false : false ? false : true
'\x41\X41\101\u0041\U00000041' == 'AAAAA'
'\xe9\351' == 'éé' && size('é\U0001F600') == 2
'\a\b\f\n\r\t\v\"\'\\\?\`' == '\007\010\014\012\015\011\013\042\047\134\077\140'
r'\n' == '\\n' && R"\" == '\\' && '''a'b''' == "a'b" && r'''\''' == "\\"
'é' > 'z' && 'É'.lowerAscii() == 'É' && 'é'.upperAscii() == 'é'
'//' == "/\x2f" // a comment
matches(@.product, 'A100') && size(@.product) == 16
cel.bind(g, @, g.yes && cel.bind(g, g.index, g == 3) && has(g.no))
cel.bind(x, @.missing, true)
cel.bind(x, [1, 3], @.index in x)
@.?index.orValue(0) == 3 && @[?'missing'].orValue(7) == 7 && !@.?missing.hasValue()
@.?yes.orValue(@.missing)
quantity(@.amount) == #.memory && semver(@.release) == @.capability
quantity('99.9999999999') == #.cores
quantity('99.999999999') == #.cores
""".strip().split("\n")

QUANTITIES = (
    """
    0 -0 100 +100 100. 0.1k 1e2 1E+2 1000e-1 100000m 99999999999n 100.0000000001 16Gi 16384Mi
    0.015625Ti 17179869184 17G 18G -16Gi .5Ki 1n 0.1n 1e-20 1E 7Ei 007 16GB 16gi 1K 1e 1e+-2 1.2.3 x
""".split()
    + ["", " 1"]
)
VERSIONS = """
    8.0.0 8.0.0+b 7.5.0 8.10.0 8.9.0 10.0.0 8.0.1 8.0.0-rc.2 8.0.0-rc.10 8.0.0-rc 8.0.0-rc.2.0
    8.0.0-1 8.0.0-1a 8.0.0-- 8.0.0-RC 8.0.0+01 18446744073709551615.0.0 18446744073709551616.0.0
    8.0 8 v8.0.0 8.00.0 8.0.0- 8.0.0-01 8.0.0+ 8.0.0-a..b 8.0.0.0 8.0.0+a+b
""".split()
STRINGS = ["", "a", "A", "b", "A100", "NVIDIA", "SXM4", "NVIDIA A100-SXM4", "8.0.0", DRIVER]
PATTERN_ATOMS = r"""
    a a b b A 1 - . . \. \n \d \D \w \W \s \S \- [ab] [^a] [A-Z] [^\db] []a] [a-] [\w-] [^\W1] [+--]
    ^ $ \A \z \b \B ] }
""".split()
REPEATS = [""] * 9 + "* + ? *? +? ?? {0} {2} {1,} {0,} {0,2} {2,3}?".split()
RELATIONS = ["==", "!=", "<", "<=", ">", ">="]


def expand(line):
    attributes, capacities = (f"device.{part}['{DRIVER}']" for part in ("attributes", "capacity"))
    return line.replace("@", attributes).replace("#", capacities)


def written():
    lines = [*WRITTEN_LINES, "'''a\r\nb\rc''' == 'a\\nb\\nc'", "true // one\n&&\f\tfalse"]
    for text in QUANTITIES:
        lines += [f"quantity('{text}').compareTo(#.{name}) == 0" for name in CAPACITIES]
    for text in VERSIONS:
        lines += [f"semver('{text}').compareTo(@.candidate) == {order}" for order in (0, 1)]
    return [expand(line) for line in lines]


class Generator:
    """Draws expressions that pass CEL's type check. An attribute passes it in any place, so one of
    the wrong type, or a missing one, makes an error when it is evaluated."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def fill(self, template, depth):
        """Replaces each <kind> by an expression of that kind, and each ~ by a relation."""
        first, *parts = template.split("<")
        for part in parts:
            kind, _, rest = part.partition(">")
            first += self.draw(kind, depth - 1) + rest
        return first.replace("~", self.pick(RELATIONS))

    def attribute(self, kind):
        names = [name for name, value in ATTRIBUTES.items() if kind in value]
        if not names or self.random.random() < 0.15:
            names = [*ATTRIBUTES, "missing"]
        return self.pick(["@.{}", "@['{}']"]).format(self.pick(names))

    def literal(self, kind):
        if kind == "quantity":
            capacity = f"#.{self.pick([*CAPACITIES] * 3 + ['missing'])}"
            return self.pick([capacity, f"quantity('{self.pick(QUANTITIES)}')"])
        if kind == "version":
            return f"semver('{self.pick(VERSIONS)}')"
        if kind == "string":
            return self.pick([f"'{text}'" for text in STRINGS] + ["device.driver"])
        if kind == "int":
            return self.pick(["0", "1", "3", "8", "0x10", "(-1)"])
        return self.pick(["true", "false"])

    def draw(self, kind, depth):
        if kind.endswith("!"):
            return self.literal(kind[:-1])
        if kind == "name":
            return self.pick([*ATTRIBUTES, "missing", "memory"])
        if depth > 0 and self.random.random() < 0.8:
            forms = FORMS[kind] + [f"(<bool> ? <{kind}> : <{kind}>)"]
            return self.fill(self.pick(forms), depth)
        is_literal = self.random.random() < (0.9 if kind == "quantity" else 0.5)
        return self.literal(kind) if is_literal else self.attribute(kind)

    def pattern(self, depth):
        def piece():
            if depth and self.random.random() < 0.3:
                atom = f"({self.pick(['', '?:', '?i:', '(?i)'])}{self.pattern(depth - 1)})"
            else:
                atom = self.pick(PATTERN_ATOMS)
            return atom + self.pick(REPEATS)

        def branch():
            return "".join(piece() for _ in range(self.pick([0, 1, 1, 2, 2, 3, 3, 4])))

        return "|".join(branch() for _ in range(self.pick([1, 1, 1, 2])))

    def search(self):
        text = "".join(self.random.choices([*"aaabbAB1-. ", "\\n"], k=self.random.randrange(6)))
        frame = self.pick(["{}", "^({})$", "(?i)^{}"])
        return f"'{text}'.matches(r'{frame.format(self.pattern(1))}')"

    def expression(self):
        if self.random.random() < 0.3:
            return self.search()
        return expand(self.fill(self.pick(FORMS["bool"]), self.pick([1, 2, 2, 3])))


FORMS = {
    "bool": [
        "(<bool> && <bool>)",
        "(<bool> || <bool>)",
        "(<bool> || <bool> && <bool>)",
        "(!<bool>)",
        "(<bool> ~ <bool>)",
        "(<int> ~ <int>)",
        "(-@.<name> ~ <int>)",
        "(<string> ~ <string>)",
        # The API server cannot bound the cost of other equalities of these types, and refuses them.
        "(<version!> == <version!>)",
        "(@.<name> == <version>)",
        "(<version> != @.<name>)",
        "(<quantity!> == <quantity!>)",
        "(<quantity> == @.<name>)",
        "(@.<name> != <quantity>)",
        "<version>.isGreaterThan(<version>)",
        "<version>.isLessThan(<version>)",
        "<quantity>.isGreaterThan(<quantity>)",
        "<quantity>.isLessThan(<quantity>)",
        "<string>.startsWith(<string>)",
        "<string>.endsWith(<string>)",
        "<string>.contains(<string>)",
        "<string>.matches('(?i)a1[0-9]+')",
        "(@.index in [<int!>, <int!>])",
        "(<int> in [@.<name>, @.<name>])",
        "(<string!> in [<string!>, <string!>, <string!>])",
        "has(@.<name>)",
        "('<name>' in #)",
        "(@.?<name>.orValue(<int!>) == 3)",
        "cel.bind(x, <bool>, x || <bool> && !x)",
    ],
    "int": [
        "(-<string>.size())",
        "<string>.size()",
        "<version>.major()",
        "<version>.minor()",
        "<version>.patch()",
        "<version>.compareTo(<version>)",
        "<quantity>.compareTo(<quantity>)",
    ],
    "string": ["<string>.lowerAscii()", "<string>.upperAscii()", "<string!>"],
    "version": ["<version!>", "@.capability", "@.candidate", "semver(@.release)"],
    "quantity": ["<quantity!>", "<quantity!>", "#.memory", "quantity(@.amount)"],
}
