"""Random schemas, cells and steps. A class's name is given from org.datavec.api.transform on."""

PACKAGE = "org.datavec.api.transform."
STATES = ["a", "b", "c", "A", "y z", "1", "0", "", "é"]
WORDS = [
    *STATES,
    " a",
    "a.b",
    "ab-12",
    "x\n",
    "Straße",
    "ΟΔΟΣ",
    "1,5",
    "$12",
    "aab",
    "7\r\n",
    "😀b",
]
WHOLE = [0, 1, 2, 3, -1, -7, 5, 100, 46341, 2**31 - 1, -(2**31)]
REAL = [0.0, -0.0, 1.0, 2.0, 0.5, -2.5, 0.1, 3.75, 1e-4, 12345678.9, 1e300]
ODD_NUMBERS = [
    "", "3.0", " 3", "+3", "007", "0x1F", "0x-1", "0X1p2", "-0x1.8p1f", "0x1p2", " 4f", "2D", "1e3",
    "1e", ".5", "5.", ".", "-", "1_0", "NaN", "nan", "-Infinity", "inf", "٣", "-0", "2147483648",
    "9223372036854775808", "1e400", "\u00a01", "1\t", "16777217", "1.00000005960464477539062501",
]  # fmt: skip
REGEXES = [
    "a", "^a", "b$", r"\s+", r"[^0-9.]", r"(\w)(\w)?", "a*", "a*?", "|a", r"(?i)[a-c]", ".", "$",
    r"(y) ", r"\d{1,2}", r"[\w-]+\z", r"(a|b)+", r"\p{Punct}", r"(?<n>a)(?!a)", r"[$,]", r"\W",
    r"(?:(a)|b)*", r"[a-c]++\.?.*", r"\x41|\u00e9", r"-?\d+(\.\d+)?",
]  # fmt: skip
TIMES = {
    "YYYY-MM-dd HH:mm:ss": "{y}-{M:02}-{d:02} {H:02}:{m:02}:{s:02}",
    "yyyyMMdd": "{y}{M:02}{d:02}",
    "d/M/yyyy h:mm a": "{d}/{M}/{y} {h}:{m:02} {a}",
    "dd MMM yyyy": "{d:02} {month} {y}",
    "yyyy-MM-dd'T'HH:mm:ss.SSSZZ": "{y}-{M:02}-{d:02}T{H:02}:{m:02}:{s:02}.{S}{Z}",
    "EEE MMMM d yyyy, kk 'o''clock' Z": "{day} {month} {d} {y}, {H} o'clock {Z}",
    "MM/dd/yy KK:mm": "{M:02}/{d:02}/{yy} {h}:{m}",
    "HH:mm": "{H}:{m:02}",
    "MM-dd": "{M}-{d}",
    None: "{y}-{M:02}-{d:02}{rest}",
}
ZONES = ["UTC", "Europe/Paris", "America/New_York", "Asia/Kolkata", "+02:00"]
# DataVec writes monthOfYear too, but cannot read it back.
PARTS = (
    "centuryOfEra clockhourOfDay clockhourOfHalfday dayOfMonth dayOfWeek dayOfYear era "
    "halfdayOfDay hourOfDay hourOfHalfday millisOfDay millisOfSecond minuteOfDay minuteOfHour "
    "secondOfDay secondOfMinute weekOfWeekyear weekyear weekyearOfCentury year yearOfCentury "
    "yearOfEra"
).split()
OPS = (
    "Add Subtract Multiply Divide Modulus ReverseSubtract ReverseDivide ScalarMin ScalarMax".split()
)
FUNCTIONS = (
    "ABS ACOS ASIN ATAN CEIL COS COSH EXP FLOOR LOG LOG10 SIGNUM SIN SINH SQRT TAN TANH"
).split()
COMPARISONS = "LessThan LessOrEqual GreaterThan GreaterOrEqual Equal NotEqual".split()
NUMBERS = ["Integer", "Long", "Float", "Double"]
FOLDERS = {"Integer": "integer", "Long": "longtransform"}
FOLDERS |= {"Float": "floattransform", "Double": "doubletransform"}


def make(java_class, **fields):
    return {"@class": PACKAGE + java_class, **fields}


def get_kind(column):
    return column["@class"].rpartition(".")[2].removesuffix("MetaData")


def draw_number(random, kind):
    if kind in ("Float", "Double"):
        return random.choice(REAL[: -1 if kind == "Float" else None])
    return random.choice(WHOLE + [2**63 - 1, 2**40] * (kind != "Integer"))


def draw_column(random, name):
    kind = random.choice([*NUMBERS, "Integer", "Double", "String", "Categorical", "Time"])
    fields = {"name": name}
    if kind == "Categorical":
        fields["stateNames"] = random.sample(STATES, random.randint(2, 5))
    elif kind == "Time":
        fields["timeZone"] = random.choice(ZONES)
    elif kind == "String" and random.random() < 0.4:
        fields |= random.choice(
            [{"regex": random.choice(REGEXES)}, {"minLength": 1, "maxLength": 2}]
        )
    elif kind in NUMBERS and random.random() < 0.4:
        fields |= {"minAllowedValue": random.choice([-7, 0]), "maxAllowedValue": 100}
        fields |= {"allowInfinite": random.random() < 0.5} if kind in ("Float", "Double") else {}
    return make(f"metadata.{kind}MetaData", **fields)


def draw_cell(random, column):
    kind, is_odd = get_kind(column), random.random() < 0.12
    if kind in ("String", "Categorical"):
        return random.choice(WORDS if is_odd else column.get("stateNames", WORDS))
    if is_odd:
        return random.choice(ODD_NUMBERS)
    if kind == "Time":
        return str(random.randrange(-(10**11), 2 * 10**12))
    return str(draw_number(random, kind) if random.random() < 0.7 else random.randrange(4))


def draw_time(random, pattern):
    """Half of the dates are days on which clocks change, or at the turn of a year."""
    pick, between = random.choice, random.randint
    days = [
        (2024, 3, 31),
        (2024, 10, 27),
        (2021, 3, 14),
        (2021, 11, 7),
        (2021, 1, 2),
        (1969, 12, 31),
    ]
    y, month, d = pick([pick(days), (between(1975, 2022), between(1, 12), between(1, 31))])
    text = TIMES[pattern].format(
        y=y, yy=pick(["05", "99", "2021", "7"]), M=month, d=d, H=pick([1, 2, between(0, 24)]),
        h=between(0, 12), m=between(0, 60), s=between(0, 60), S=pick(["5", "120", "1234"]),
        a=pick(["AM", "pm", "PM"]), Z=pick(["Z", "+0530", "-08:00", "+01"]),
        month=pick(["Jan", "march", "SEP", "June", "May", "mAy", "Sept"]),
        day=pick(["Mon", "Sunday"]), rest=pick(["", "T10:20:30.5Z", " 1:2:3", "T10:20:30+02:00"]),
    )  # fmt: skip
    return pick([text] * 9 + [f" {text} ", text[:-1], text + "0", text.lower()])


def draw_time_step(random, name, pattern):
    fields = {"columnName": name, "timeFormat": pattern, "timeZone": random.choice(ZONES)}
    return make("transform.time.StringToTimeTransform", **fields)


def draw_condition(random, columns, depth=0):
    if depth < 2 and random.random() < 0.25:
        kind, count = random.choice([("AND", 2), ("OR", 3), ("NOT", 1), ("XOR", 2)])
        parts = [draw_condition(random, columns, depth + 1) for _ in range(count)]
        return make("condition.BooleanCondition", type=kind, conditions=parts)
    column = random.choice(columns)
    name, kind = column["name"], get_kind(column)
    if random.random() < 0.3:
        plain = random.choice(["InvalidValue", "InvalidValue", "NaN", "Infinite", "NullWritable"])
        return make(f"condition.column.{plain}ColumnCondition", columnName=name)
    if random.random() < 0.15:
        regex = random.choice(REGEXES)
        return make("condition.string.StringRegexColumnCondition", columnName=name, regex=regex)
    is_text = kind in ("String", "Categorical")
    values = [random.choice(STATES) if is_text else draw_number(random, kind) for _ in range(3)]
    op = random.choice([*COMPARISONS[4 * is_text :], "InSet", "NotInSet"])
    operand = {"set": values} if "Set" in op else {"value": values[0]}
    return make(f"condition.column.{kind}ColumnCondition", columnName=name, op=op, **operand)


def draw_writable(random):
    kind, value = random.choice(
        [
            ("DoubleWritable", random.choice(REAL)),
            ("IntWritable", random.choice(WHOLE)),
            ("LongWritable", 2**40 + 1),
            ("Text", random.choice(STATES)),
            ("BooleanWritable", True),
        ]
    )
    return {"@class": f"org.datavec.api.writable.{kind}", "value": value}


def draw_step(random, columns, new):
    """Draw a step that suits one of the columns, more or less. `new` is a name not yet in use."""
    column, pick = random.choice(columns), random.choice
    name, kind = column["name"], get_kind(column)
    some = [x["name"] for x in random.sample(columns, min(2, len(columns)))]
    condition, value = draw_condition(random, columns), draw_writable(random)
    if random.random() < 0.15:
        return pick(
            [
                make("filter.ConditionFilter", condition=condition),
                make("filter.ConditionFilter", condition=condition),
                make("filter.FilterInvalidValues", filterAnyInvalid=True),
                make("filter.FilterInvalidValues", columnsToFilterIfInvalid=some),
            ]
        )
    names, target = [new + letter for letter in "ab"[: len(some)]], {"columnToReplace": name}
    steps = {
        "column.RemoveColumnsTransform": {"columnsToRemove": [name]},
        "column.RemoveAllColumnsExceptForTransform": {"columnsToKeep": some},
        "column.ReorderColumnsTransform": {"newOrder": some},
        "column.RenameColumnsTransform": {"oldNames": some, "newNames": names},
        "column.DuplicateColumnsTransform": {"columnsToDuplicate": some, "newColumnNames": names},
        "column.AddConstantColumnTransform": {
            "newColumnName": new, "newColumnType": pick([*NUMBERS, "String"]), "fixedValue": value,
        },
        "condition.ConditionalReplaceValueTransform": {
            **target, "newValue": value, "condition": condition,
        },
        "condition.ConditionalReplaceValueTransformWithDefault": {
            **target, "yesVal": value, "noVal": draw_writable(random), "condition": condition,
        },
        "condition.ConditionalCopyValueTransform": {
            **target, "sourceColumn": some[0], "condition": condition,
        },
        "string.ConcatenateStringColumns": {
            "newColumnName": new, "delimiter": pick(["", "-"]), "columnsToConcatenate": some,
        },
        "parse.ParseDoubleTransform": {},
    }  # fmt: skip
    if random.random() < 0.7:
        draw = _draw_number_steps if kind in NUMBERS else _draw_text_steps
        found = (_draw_time_steps if kind == "Time" else draw)(random, kind, some, new)
        steps = {key: {"columnName": name} | fields for key, fields in found.items()}
    java_class = pick(list(steps))
    return make(f"transform.{java_class}", **steps[java_class])


def _draw_number_steps(random, kind, some, new):
    pick, folder = random.choice, FOLDERS[kind]
    a, b, c, d = random.choices(REAL[:-1], k=4)
    steps = {
        f"{folder}.{kind}MathOpTransform": {
            "mathOp": pick(OPS), "scalar": draw_number(random, kind),
        },
        f"{folder}.{kind}ColumnsMathOpTransform": {
            "newColumnName": new, "mathOp": pick(OPS[:5]), "columns": some,
        },
        "doubletransform.DoubleMathFunctionTransform": {"mathFunction": pick(FUNCTIONS)},
        "doubletransform.StandardizeNormalizer": {"mean": a, "stdev": b},
        "doubletransform.SubtractMeanNormalizer": {"mean": a},
        "doubletransform.MinMaxNormalizer": {"min": a, "max": b, "newMin": c, "newMax": d},
        "doubletransform.Log2Normalizer": {"columnMean": a, "columnMin": b, "scalingFactor": c},
        "doubletransform.ConvertToDouble": {},
        "floattransform.ConvertToFloat": {},
        "integer.ConvertToInteger": {},
        "integer.ReplaceEmptyIntegerWithValueTransform": {"value": 9},
        "integer.ReplaceInvalidWithIntegerTransform": {"value": 2},
        "string.ConvertToString": {},
    }  # fmt: skip
    if kind == "Float":
        steps["floattransform.FloatMathFunctionTransform"] = {"mathFunction": pick(FUNCTIONS)}
    if kind == "Integer":
        steps["integer.IntegerToOneHotTransform"] = {"minValue": pick([-1, 0]), "maxValue": 3}
        keys = random.sample(range(4), 4)
        steps["categorical.IntegerToCategoricalTransform"] = {
            "map": dict(zip(keys, random.sample(STATES, 4), strict=True))
        }
    # The steps of arithmetic have the most cases.
    return dict(list(steps.items())[: pick([3, None])])


def _draw_text_steps(random, kind, some, new):
    if kind == "Categorical" and random.random() < 0.7:
        return {f"categorical.CategoricalTo{to}Transform": {} for to in ("Integer", "OneHot")}
    pick, regexes = random.choice, random.sample(REGEXES, 2)
    groups = {
        x: ["<$1>", "$10"] if x.startswith(("(\\", "(y", "(a", "(?:", "(?<")) else []
        for x in regexes
    }
    replacements = {x: pick(["", "_", "$0$0", r"\$", *groups[x]]) for x in regexes}
    steps = {
        "string.ReplaceStringTransform": {"map": replacements},
        "string.StringMapTransform": {"map": {pick(WORDS): "1", pick(STATES): "2.5"}},
        "string.MapAllStringsExceptListTransform": {"newValue": "0", "exceptions": STATES[:4]},
        "string.ReplaceEmptyStringTransform": {"value": "none"},
        "string.AppendStringColumnTransform": {"toAppend": pick(STATES)},
        "string.ChangeCaseStringTransform": {"caseType": pick(["LOWER", "UPPER"])},
        "string.RemoveWhiteSpaceTransform": {},
        "categorical.StringToCategoricalTransform": {"stateNames": random.sample(STATES, 8)},
    }
    return dict(list(steps.items())[: pick([1, None, None])])


def _draw_time_steps(random, kind, some, new):
    pick = random.choice
    derived = [
        {"columnName": new + part, "columnType": "Integer", "fieldType": {"fieldType": part}}
        for part in random.sample(PARTS, 3)
    ]
    text = {"format": pick(list(TIMES)[:-1]), "dateTimeZone": pick(ZONES)}
    derived.append({"columnName": new, "columnType": "String", **text})
    unit = pick(["MICROSECONDS", "MILLISECONDS", "SECONDS", "MINUTES", "HOURS", "DAYS"])
    return {
        "time.DeriveColumnsFromTimeTransform": {"insertAfter": some[0], "derivedColumns": derived},
        "time.TimeMathOpTransform": {
            "mathOp": pick(["Add", "Subtract", "ScalarMax"]),
            "timeQuantity": pick([-1500, 3]),
            "timeUnit": unit,
        },
    }
