"""Every format gives the same dosages for the same people, also where some are haploid."""

import pickle

import numpy as np
import pytest
from bed_reader import open_bed, to_bed

from mendelax.errors import InputError
from mendelax.io.genotypes import READERS, Bed

PEOPLE = 41
CHROMOSOMES = ["1", "X", "X", "X", "Y"]
IDS = [f"p{k}" for k in range(PEOPLE)]


def cohort(seed):
    """Dosages from 0 to 2 with NaN, and the ploidy, as (variant, person). Row 1 is in the PAR."""
    random = np.random.default_rng(seed)
    ploidy = np.full((len(CHROMOSOMES), PEOPLE), 2)
    ploidy[2:, random.random(PEOPLE) < 0.5] = 1
    ploidy[4] = 1
    dosages = random.binomial(ploidy, 0.4) * 2 / ploidy
    dosages[random.random(dosages.shape) < 0.1] = np.nan
    return dosages, ploidy


def write_bed(folder, dosages, ploidy):
    properties = {"iid": IDS, "chromosome": CHROMOSOMES}
    to_bed(folder / "g.bed", dosages.T, properties=properties)
    return folder / "g.bed"


def write_vcf(folder, dosages, ploidy, fields="GT:DS", doubled=False, lone_dots=False):
    pytest.importorskip("cyvcf2")

    def cell(dosage, copies):
        if np.isnan(dosage):
            own = {"GT": "." if lone_dots else "/".join("." * copies), "DS": "."}
        else:
            count = int(dosage * copies / 2)
            call = "/".join("0" * (copies - count) + "1" * count)
            own = {"GT": call, "DS": str(dosage if doubled else count)}
        return ":".join(own[name] for name in fields.split(":"))

    lines = [
        "##fileformat=VCFv4.2\n##contig=<ID=1>\n##contig=<ID=X>\n##contig=<ID=Y>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *IDS]),
    ]
    for k, name in enumerate(CHROMOSOMES):
        cells = map(cell, dosages[k], ploidy[k])
        lines.append("\t".join([f"{name}\t{k + 1}\trs{k}\tA\tG\t.\t.\t.", fields, *cells]))
    (folder / "g.vcf").write_text("\n".join(lines) + "\n")
    return folder / "g.vcf"


def write_bgen(folder, dosages, ploidy):
    bgen = pytest.importorskip("bgen")
    with bgen.BgenWriter(folder / "g.bgen", PEOPLE, IDS) as writer:
        for k, name in enumerate(CHROMOSOMES):
            counts = dosages[k] * ploidy[k] / 2
            chances = (counts[:, None] == np.arange(ploidy[k].max() + 1)).astype(float)
            chances[np.isnan(counts)] = np.nan
            chances[ploidy[k] == 1, 2:] = np.nan
            copies = ploidy[k].astype(np.uint8)
            writer.add_variant("v", f"rs{k}", name, k + 1, ["A", "G"], chances, ploidy=copies)
    return folder / "g.bgen"


def read(path, places):
    stretches = READERS[path.suffix](path, "genotypes").stretches(places, most=2)
    return np.vstack([block.copy() for each in stretches for block in each.blocks()])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_bed, {}),
        (write_bgen, {}),
        (write_vcf, {}),
        (write_vcf, {"fields": "GT"}),
        (write_vcf, {"doubled": True}),
        (write_vcf, {"lone_dots": True}),
    ],
)
def test_haploid_people_count_as_homozygous(tmp_path, write, options, seed):
    dosages, ploidy = cohort(seed)
    path = write(tmp_path, dosages, ploidy, **options)
    for places in (np.arange(PEOPLE), np.arange(1, PEOPLE, 3)):
        np.testing.assert_allclose(read(path, places), dosages[:, places], atol=1e-6)


def test_dosages_on_x_without_calls_are_marked(tmp_path):
    path = write_vcf(tmp_path, *cohort(0), fields="DS")
    [stretch] = READERS[".vcf"](path, "genotypes").stretches(np.arange(PEOPLE), most=9)
    assert stretch.variants["ploidy_unknown"].to_list() == [False, True, True, True, False]


def test_bed_files_are_decoded_as_bed_reader_does_and_after_pickling(tmp_path):
    path = write_bed(tmp_path, *cohort(1))
    files, theirs = Bed(path, "genotypes"), open_bed(path).read().T
    counts = files.counts(np.array([3, 0]))
    np.testing.assert_array_equal(counts, np.nan_to_num(theirs[[3, 0]], nan=-1))
    [stretch] = pickle.loads(pickle.dumps(list(files.stretches(np.arange(PEOPLE), most=9))))
    np.testing.assert_array_equal(np.vstack(list(stretch.blocks())), theirs)


def test_a_bed_file_by_person_is_refused(tmp_path):
    """With these sizes, it is as long as one by variant."""
    calls = np.random.default_rng(0).integers(3, size=(8, 12)).astype("int8")
    to_bed(tmp_path / "g.bed", calls, major="individual")
    with pytest.raises(InputError, match="by variant"):
        Bed(tmp_path / "g.bed", "genotypes")
