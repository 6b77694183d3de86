"""The kernels that reel offers on other x86 CPUs, as QEMU imitates them."""

import re
import subprocess

import pytest
from programs import command


@pytest.mark.parametrize(
    ("cpu", "targets"),
    [
        ("Dhyana", {"avx2", "sse4", "baseline"}),  # Hygon's
        ("Haswell,vendor=CentaurHauls", {"avx2", "sse4", "baseline"}),
        ("Haswell,-xsave", {"sse4", "baseline"}),
        ("Haswell,-fma", {"sse4", "baseline"}),
        ("core2duo", {"baseline"}),
    ],
)
def test_the_features_decide_and_not_the_vendor(cpu: str, targets: set[str]) -> None:
    words = ["qemu-x86_64", "-cpu", cpu, *command("reel-tests", "--gtest_list_tests")]
    listed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"/(avx512|avx2|sse4|baseline)\b", listed)) == targets
