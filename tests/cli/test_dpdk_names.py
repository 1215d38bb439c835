"""The build uses one DPDK, so this keeps out what later ones, up to 25.11, no longer compile."""

import re

from lab.support import ROOT

GONE = re.compile(r"""\b(
    __rte_packed | __rte_weak | RTE_STD_C11 | RTE_CPUFLAG_NUMFLAGS | RTE_IOVA_AS_PA | RTE_EAL_VFIO
    | RTE_FUNC_PTR_OR_\w+ | RTE_ETH_DEV_BONDED_SLAVE | rte_eth_bond_\w*slave\w*
    | rte_ctrl_thread_create | rte_thread_[gs]etname
)\b""", re.VERBOSE)
FOR_OLDER_RELEASES = re.compile(r"^#if RTE_VERSION < .*?^#e(lse|ndif)", re.MULTILINE | re.DOTALL)


def test_no_source_uses_a_name_that_dpdk_has_removed():
    files = [file for folder in ("include", "src", "tests", "tools")
             for file in (ROOT / folder).rglob("*.[ch]")]
    assert files
    assert not [f"{file.relative_to(ROOT)}: {name}" for file in files
                for name in GONE.findall(FOR_OLDER_RELEASES.sub("", file.read_text()))]
