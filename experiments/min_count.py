"""What the minimum count costs in accuracy and in detection."""

from defaults import SMALL_OFFICE
from encoders import LARGE, OFFICE, SETS, row
from plan import ACCURACY, DEFAULTS, Case, Column, Command, Table, detection

ROWS = [DEFAULTS, row("no minimum count", "privacy.min_count=1")]
HELD_OUT = detection("auroc", "holdout")


def table(name: str, settings: str = "") -> Case:
    return Case(defaults=Command(f"dataset:{name}.csv", f"evaluation.alone=false {settings}".strip()))


WEIGHT_LIFTING = table("sites/weight-lifting", "unknown.holdout_classes=E")
WINE = table("more-sites/wine", "unknown.holdout_classes=q4")
PHOTOS = OFFICE.plus("unknown.holdout_classes=projector evaluation.alone=false")
FROM_SCRATCH = Case(defaults=SMALL_OFFICE).plus("unknown.holdout_classes=projector evaluation.alone=false")

TABLES = [
    Table(
        "min-count-tables",
        ROWS,
        [
            Column("heart", table("sites/heart"), ACCURACY),
            Column("adult", table("sites/adult"), ACCURACY),
            Column("weight-lifting", WEIGHT_LIFTING, ACCURACY),
            Column("its AUROC", WEIGHT_LIFTING, HELD_OUT),
            Column("wine", WINE, ACCURACY),
            Column("its AUROC", WINE, HELD_OUT),
        ],
        seeds=5,
    ),
    Table(
        "min-count-images",
        ROWS,
        [
            Column("Office", PHOTOS, ACCURACY),
            Column("its AUROC", PHOTOS, HELD_OUT),
            Column("CIFAR-10", LARGE, ACCURACY),
            Column("its AUROC", LARGE, detection("auroc", *SETS)),
            Column("Office from scratch", FROM_SCRATCH, ACCURACY),
            Column("its AUROC", FROM_SCRATCH, HELD_OUT),
        ],
        seeds=3,
    ),
]
