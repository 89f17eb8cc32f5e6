"""The network that each target belongs to, as its name or its atlas tells."""

import re

import polars as pl

from boldcast.report.findings import Findings

YEO_NAME = r"^\d+Networks_[LR]H_([^_]+)_"
NUMBERED_NAME = r"^(\p{L}.*?)[_-]\d+$"
MOST_NETWORKS = 30
SCHAEFER_FILE = re.compile(r"schaefer.*1000\D*7\D?net", re.IGNORECASE)
YEO_NETWORKS = ("Vis", "SomMot", "DorsAttn", "SalVentAttn", "Limbic", "Cont", "Default")
# The last label of each network, left and then right, in Schaefer's 1,000 parcels. Two more of Cont come after them.
SCHAEFER_ENDS = (81, 172, 233, 288, 317, 374, 500, 581, 684, 745, 811, 842, 912, 998, 1000)
SCHAEFER_NETWORKS = {
    str(label): network
    for first, last, network in zip((0, *SCHAEFER_ENDS), SCHAEFER_ENDS, (*YEO_NETWORKS * 2, "Cont"), strict=False)
    for label in range(first + 1, last + 1)
}


def networks_of(targets: pl.Series, atlas: str) -> pl.Series:
    """Return each target's network, or null where it is not known."""
    if (named := targets.str.extract(YEO_NAME)).is_not_null().any():
        return named
    if SCHAEFER_FILE.search(atlas) and "0" not in targets:
        return targets.replace_strict(SCHAEFER_NETWORKS, default=None, return_dtype=pl.String)
    stems = targets.str.extract(NUMBERED_NAME)
    is_grouping = 1 < stems.drop_nulls().n_unique() <= min(MOST_NETWORKS, len(targets) / 2)
    return stems if is_grouping else stems.clear(len(stems))


def with_networks(findings: Findings, table: pl.DataFrame) -> pl.DataFrame:
    """Add a column `network`, and keep the rows whose target has one."""
    parts = [table.clear().with_columns(network=pl.lit(None, pl.String))]
    for rows in table.partition_by("label", "subject"):
        targets = rows["target"].unique(maintain_order=True)
        networks = networks_of(targets, findings.folder_of(rows["label"][0]).atlas(rows["subject"][0]))
        parts.append(rows.join(pl.DataFrame({"target": targets, "network": networks}), "target", maintain_order="left"))
    return pl.concat(parts).drop_nulls("network")
