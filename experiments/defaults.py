"""fedken's own measurements: its defaults, and the rivals that they were chosen among."""

from plan import (
    ACCURACY,
    DEFAULTS,
    Case,
    Column,
    Command,
    Row,
    Table,
    algorithm_rows,
    detection,
    summary_field,
    unknown_sets,
)

SETS = ("cifar100", "places", "textures")
DETECTORS = [
    "relative-mahalanobis",
    "energy",
    "max-logit",
    "global-head",
    "vim",
    "posterior",
    "knn",
    "msp",
    "mahalanobis",
]
ALGORITHMS = [
    "pooled",
    "local",
    "duet",
    "blend",
    "fed-co2",
    "fedbn",
    "fedbabu",
    "ditto",
    "fedrod",
    "fedper",
    "fedrep",
    "copa",
    "fedavg",
    "fedprox",
    "moon",
    "scaffold",
    "fedavgm",
    "fedadam",
]

MANY_SITES = Case(
    defaults=Command(
        "dataset:cifar10",
        "partition.clients=100 partition.classes_per_client=3 training.rounds=100 training.clients_per_round=10 "
        "algorithm.name=blend",
    )
)
CIFAR10 = MANY_SITES.plus(f"{unknown_sets(*SETS)} evaluation.detectors={','.join(DETECTORS)}")
DIGITS = Case(defaults=Command("dataset:digits", "training.rounds=15 evaluation.alone=false"))

# As Fed-CO2's presets divide them.
SMALL_OFFICE = Command("dataset:office-caltech10", "data.max_train=62 data.calibration=0")
SKEWED_DIGITS = Command(
    "dataset:digits", "partition.kind=dirichlet data.image_size=28 data.max_train=743 data.calibration=0"
)
FEW_CLASSES = Command(
    "dataset:cifar10", "partition.clients=12 partition.classes_per_client=3 data.max_train=250 evaluation.alone=false"
)

RIVALS = ["msp", "knn", "mahalanobis", "posterior"]
HELD_OUT = DIGITS.plus("unknown.holdout_classes=9")
SMALL_CASES = {
    "labels": Case(
        defaults=Command("crates/fedken/demo/demo.toml", "data.path=crates/fedken/demo evaluation.alone=false")
    ),
    "looks": HELD_OUT,
    "both": HELD_OUT.plus("partition.clients=6 partition.classes_per_client=4"),
}
VALIDATION = summary_field("validation_accuracy")
SCORED = f"algorithm.name=blend evaluation.detectors={','.join(RIVALS)}"

TABLES = [
    Table(
        "defaults",
        [DEFAULTS],
        [
            Column("accuracy", CIFAR10, ACCURACY),
            Column("false alarms", CIFAR10, summary_field("false_alarm_rate")),
            *(Column(f"caught: {name}", CIFAR10, detection("caught", name)) for name in (*SETS, "external")),
        ],
        seeds=3,
    ),
    Table(
        "detectors",
        [Row(name, detector=name, uses_defaults=True) for name in ["fused", *DETECTORS]],
        [
            *(Column(name, CIFAR10, detection("auroc", name)) for name in SETS),
            Column("mean of the three", CIFAR10, detection("auroc", *SETS)),
            Column("external classes", CIFAR10, detection("auroc", "external")),
        ],
        seeds=3,
    ),
    Table(
        "from-scratch",
        [
            DEFAULTS,
            *(
                Row(name, f"algorithm.name={name} evaluation.alone=false", uses_defaults=True)
                for name in ("fed-co2", "blend")
            ),
        ],
        [
            column
            for name, command in [("Office", SMALL_OFFICE), ("digits", SKEWED_DIGITS)]
            for column in [
                Column(name, Case(defaults=command), ACCURACY),
                Column(f"{name}, alone", Case(defaults=command), summary_field("alone_accuracy"), rows=[DEFAULTS.name]),
            ]
        ]
        + [Column("CIFAR-10", Case(defaults=FEW_CLASSES), ACCURACY, rows=[DEFAULTS.name, "blend"])],
        seeds=3,
    ),
    Table(
        "algorithms",
        algorithm_rows(*ALGORITHMS, uses_defaults=True),
        [Column("accuracy", DIGITS, ACCURACY), Column("worst site", DIGITS, summary_field("worst_decile_accuracy"))],
    ),
    Table(
        "chosen-for-many-sites",
        algorithm_rows("fedper", "fed-co2", "blend", uses_defaults=True),
        [Column("validation accuracy", MANY_SITES.plus("evaluation.alone=false"), VALIDATION)],
    ),
    Table(
        "chosen-algorithm",
        [
            *algorithm_rows("local", "fedper", "fed-co2", "duet", uses_defaults=True),
            Row("blend", SCORED, uses_defaults=True),
        ],
        [Column(name, case, VALIDATION) for name, case in SMALL_CASES.items()],
        seeds=3,
    ),
    Table(
        "chosen-detector",
        [Row(name, SCORED, name, uses_defaults=True) for name in [*RIVALS, "fused"]],
        [Column(name, case, detection("auroc", "holdout")) for name, case in SMALL_CASES.items()],
        seeds=3,
    ),
    Table(
        "shared-statistics",
        [
            Row("shared", "algorithm.name=fed-co2", uses_defaults=True),
            Row("each site's own", "algorithm.name=fed-co2 unknown.share_statistics=false", uses_defaults=True),
        ],
        [
            Column(f"{name}: {kind}", SMALL_CASES[name], detection("auroc", kind))
            for name in ("labels", "both")
            for kind in ("external", "holdout")
        ],
        seeds=3,
        shows_settings=True,
    ),
]
