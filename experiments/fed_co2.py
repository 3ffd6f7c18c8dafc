"""The experiments of Fed-CO2 (Cai et al. 2023). The published figures are from the tables of its NeurIPS slides."""

from defaults import SKEWED_DIGITS, SMALL_OFFICE
from plan import ACCURACY, DEFAULTS, Case, Column, Command, Record, Row, Table, algorithm_rows, published

BASELINES = ["local", "fedavg", "fedprox", "fedper", "moon", "fedrod", "copa", "fedbn"]
WITHOUT_COPA = [name for name in [*BASELINES, "fed-co2"] if name != "copa"]
LABEL_SKEW = {
    "cifar10-dirichlet": published(WITHOUT_COPA, [68.38, 57.52, 56.46, 74.21, 54.49, 73.99, 75.41, 77.45]),
    "cifar10-classes": published(WITHOUT_COPA, [85.85, 44.12, 57.38, 80.99, 48.43, 89.05, 86.71, 88.79]),
    "cifar100-dirichlet": published(WITHOUT_COPA, [21.39, 20.34, 19.40, 20.06, 19.73, 28.29, 28.70, 32.43]),
    "cifar100-classes": published(WITHOUT_COPA, [49.54, 14.59, 21.32, 42.08, 17.89, 54.96, 48.37, 58.50]),
}
OFFICE = published([*BASELINES, "fed-co2"], [65.1, 62.7, 62.0, 56.0, 65.2, 65.8, 62.3, 70.5, 74.5])
DIGITS = published([*BASELINES, "fed-co2"], [84.80, 78.82, 75.88, 87.68, 88.01, 89.27, 89.70, 83.10, 92.59])

BASELINE_ROWS = algorithm_rows(*BASELINES)
FED_CO2 = Row("fed-co2")
TRANSFER_ROWS = [
    Row("fed-co2, neither transfer", "algorithm.intra_client=false algorithm.inter_client=false"),
    Row("fed-co2, intra-client", "algorithm.inter_client=false"),
    Row("fed-co2, inter-client", "algorithm.intra_client=false"),
    FED_CO2,
]
CORE = ("local", "fedbn", "fed-co2")
WIDE_ROWS = algorithm_rows("local", "fedavg", "fedbn") + TRANSFER_ROWS
OFFICE_ROWS = [*algorithm_rows("local", "fedavg", "fedbn"), FED_CO2]
OFFICE_PRESET, DIGITS_PRESET = Command("preset:fed-co2/office-caltech10"), Command("preset:fed-co2/digits")


def papers_accuracy(record: Record, _: str) -> float:
    """Over all test samples. The presets take the mean of the late tests, and the defaults test once."""
    return record["late_pooled_accuracy" if "late_pooled_accuracy" in record else "pooled_accuracy"]


def full_length(name: str, partition: str, preset: str | None = None) -> Column:
    """A partition without a preset is not the paper's, and only the defaults run on it."""
    fifth = "partition.clients=100 training.rounds=300 training.clients_per_round=5 algorithm.name=blend"
    paper = Command(f"preset:fed-co2/{preset}") if preset else None
    case = Case(paper, Command("dataset:cifar10", f"{partition} {fifth}"))
    return Column(name, case, papers_accuracy, LABEL_SKEW[preset] if preset else {})


def shortened(name: str, preset: str, rows: tuple[str, ...] = (), rounds: int = 100) -> Column:
    command = Command(f"preset:fed-co2/{preset}", f"training.rounds={rounds} evaluation.test_from_round={rounds - 10}")
    return Column(name, Case(command), papers_accuracy, LABEL_SKEW[preset], rows)


def short_office(name: str, rounds: int = 40, pixels: int = 96, rows: tuple[str, ...] = ()) -> Column:
    command = OFFICE_PRESET.plus(f"data.image_size={pixels} training.rounds={rounds} evaluation.every=5")
    return Column(name, Case(command), ACCURACY, OFFICE, rows)


TABLES = [
    Table(
        "full-length",
        [FED_CO2, DEFAULTS],
        [
            full_length("Dirichlet", "partition.kind=dirichlet partition.capped=true", "cifar10-dirichlet"),
            full_length("2 classes", "partition.classes_per_client=2", "cifar10-classes"),
            full_length("Dirichlet, no cap", "partition.kind=dirichlet"),
        ],
    ),
    Table(
        "label-skew",
        [*BASELINE_ROWS, FED_CO2],
        [
            shortened("CIFAR-10, Dirichlet", "cifar10-dirichlet"),
            shortened("CIFAR-10, 2 classes", "cifar10-classes"),
            shortened("CIFAR-100, Dirichlet", "cifar100-dirichlet", CORE),
            shortened("CIFAR-100, 10 classes", "cifar100-classes", CORE),
        ],
    ),
    Table(
        "fedbn-longer",
        algorithm_rows("fedbn"),
        [shortened(f"{rounds} rounds", "cifar10-classes", rounds=rounds) for rounds in (100, 400)],
    ),
    Table(
        "feature-skew",
        WIDE_ROWS,
        [
            short_office("Office"),
            Column("digits", Case(DIGITS_PRESET.plus("training.rounds=40")), ACCURACY, DIGITS),
        ],
        shows_settings=True,
    ),
    Table("office", OFFICE_ROWS, [short_office("accuracy", pixels=256)], seeds=3),
    Table(
        "office-size",
        OFFICE_ROWS,
        [short_office("96 px"), short_office("96 px, 160 rounds", rounds=160, rows=("local", "fedbn"))],
    ),
    Table(
        "feature-skew-cnn",
        [*BASELINE_ROWS, *TRANSFER_ROWS, DEFAULTS],
        [
            Column(
                "Office",
                Case(OFFICE_PRESET.plus("model.name=cnn data.image_size=32"), SMALL_OFFICE),
                ACCURACY,
                OFFICE,
            ),
            Column(
                "digits",
                Case(DIGITS_PRESET.plus("model.name=cnn training.rounds=100"), SKEWED_DIGITS),
                ACCURACY,
                DIGITS,
            ),
        ],
        seeds=3,
    ),
]
