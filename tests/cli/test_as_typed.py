"""Files as people save, paste and type them give the same result, or a message with the cause."""

import re
import subprocess

import pytest

from lab.support import PATIENCE, ROOT, program

CONFIGS = sorted(path.name for path in ROOT.glob("config/*.yaml"))
IPVSADM, KEEPALIVED = "ipvsadm-save.txt", "keepalived.conf"


def original(name):
    return (ROOT / ("config" if name in CONFIGS else "tests/cli/samples") / name).read_text()


def read(name, text):
    """Gives the exit status, the configuration as weir writes it, and the messages."""
    command = [program("tests/rewrite_config")] if name in CONFIGS else [program("weir"), "import"]
    done = subprocess.run([*command, "/dev/stdin"], capture_output=True, timeout=PATIENCE,
                          input=text if isinstance(text, bytes) else text.encode())
    unnumbered = re.sub(r"(?m)^(# \S+):\d+:", r"\1:", done.stdout.decode())
    return done.returncode, unnumbered, done.stderr.decode()


def assert_same(name, change):
    text = original(name)
    expected = read(name, text)
    assert change(text) != text and expected[0] == 0
    assert read(name, change(text))[:2] == expected[:2]


def swap(old, new):
    return lambda text: re.sub(old, new, text, flags=re.M)


def saved_as(encoding, comment="Büro – “außen”"):
    return lambda text: f"# {comment}\n{text}".replace("\n", "\r\n").encode(encoding)


SAVED = {
    "crlf": swap("\n", "\r\n"),
    "cr": swap("\n", "\r"),
    "crlf-twice": swap("\n", "\r\r\n"),
    "no-last-newline": str.rstrip,
    "dos-end-mark": lambda text: text + "\x1a",
    "blank-lines-with-tabs": swap("\n", "\n \t\n"),
    "trailing-blanks": swap("\n", " \t\n"),
    "indented-whole": swap("^", "    "),
    "non-breaking-spaces": swap(" (?![^\"\n]*\"$)", "\u00a0"),
    "zero-width-spaces": swap("\n", "\u200b\n"),
    "bom-of-each-joined-file": lambda text: "\ufeff# part one\n\ufeff" + text,
    **{encoding: saved_as(encoding)
       for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    **{encoding: saved_as(encoding, "負荷分散") for encoding in ("gbk", "shift-jis")},
}


@pytest.mark.parametrize("name", [*CONFIGS, IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("way", SAVED)
def test_however_a_file_was_saved_it_reads_the_same(name, way):
    assert_same(name, SAVED[way])


TYPED = {
    "capital-values": ("balancer.yaml", swap(r"(?<=: )(udp|dnat|auto|http|10s|local|af_packet)",
                                             lambda found: found[0].upper())),
    "capital-ipv6": ("cluster.yaml", swap("db8|fd00", lambda found: found[0].upper())),
    "tab-after-colon": ("gateway.yaml", swap(": ", ":\t")),
    "spaced-range": ("balancer.yaml", swap("100-10", "100 - 10")),
    "spaced-unit": ("balancer.yaml", swap("10s", "10 s")),
    "single-quotes": ("cluster.yaml", swap('"', "'")),
    "document-marks": ("gateway.yaml", lambda text: f"---\n{text}...\n"),
    "script": (IPVSADM, lambda text: "#!/bin/sh\nipvsadm -C\n"
               + swap("^-", "sudo ipvsadm -")(text)),
    "continued-lines": (IPVSADM, swap(" -r ", " \\\\\n    -r ")),
    "joined-flags": (IPVSADM, swap("^(-.) -([tu]) ", r"\1\2 ")),
    "joined-values": (IPVSADM, swap(" (-[wps]) ", r" \1")),
    "long-flags": (IPVSADM, swap(" -w ", " --weight=")),
    "quoted-addresses": (IPVSADM, swap(r"(\[\S+)", r"'\1'")),
    "dashes-from-a-web-page": (IPVSADM, swap("(^| )--?", r"\1–")),
    "respelled-service": (IPVSADM, swap(r"-a -t \[2001:db8:9:", "-a -t [2001:DB8:9:0:")),
    "tabs-between-flags": (IPVSADM, swap(" ", "\t")),
    "tab-indents": (KEEPALIVED, swap("    ", "\t")),
    "capital-keywords": (KEEPALIVED, swap(r"^ *[a-z_]+", lambda found: found[0].upper())),
    "small-values": (KEEPALIVED, str.lower),
    "tight-braces": (KEEPALIVED, swap(" {", "{")),
    "curly-quotes": (KEEPALIVED, swap('"(.*)"', r"“\1”")),
}


@pytest.mark.parametrize("way", TYPED)
def test_however_a_file_was_typed_it_reads_the_same(way):
    assert_same(*TYPED[way])


MISTYPED = {
    "tab-indents": (swap("^  ", "\t"), "a tab indents this line"),
    "capital-key": (swap("listen", "Listen"), 'did you mean "listen"?'),
    "underscore": (swap("timeouts: ", "reset_on_timeout: "), 'did you mean "reset-on-timeout"?'),
    "tight-colon": (swap("pool: ", "pool:"), "colon needs a space"),
    "tight-first-colon": (swap("listen: ", "listen:"), "colon needs a space"),
    "curly-address": (swap("(?<=listen: )(.*)", r"“\1”"), "write plain quotes"),
    "curly-ipv6": (swap("(?<=listen: ).*", "“[2001:db8::1]:80”"), "write plain quotes"),
    "curly-text": (swap("/healthz", "/healthz, expect: “ready”"), "write plain quotes"),
    "curly-single": (swap("/healthz", "/healthz, host: ‘shop’"), "write plain quotes"),
    "dash-in-range": (swap("100-10", "100–10"), "write a plain -"),
    "dash-of-list": (swap("- 10", "– 10"), "write a plain -"),
    "full-width-colon": (swap("pool: ", "pool： "), "full-width"),
    "full-width-first-colon": (swap("listen: ", "listen："), "full-width"),
    "full-width-comma": (swap("21, ", "21，"), "full-width"),
    "list-without-brackets": (swap(r"\[(10.0.0.21.*)\]", r"\1"), "put a list in brackets"),
    "markdown-fence": (lambda text: f"```yaml\n{text}```\n", "Markdown fence"),
    "utf-32": (lambda text: text.encode("utf-32"), "not text in UTF-8 or UTF-16"),
}


@pytest.mark.parametrize("way", MISTYPED)
def test_what_cannot_be_read_is_refused_with_its_cause(way):
    change, cause = MISTYPED[way]
    status, _, messages = read("balancer.yaml", change(original("balancer.yaml")))
    assert status == 1 and cause in messages


def test_curly_quotes_are_text_within_plain_ones():
    text = original("balancer.yaml").replace("/healthz", '/healthz, host: "“shop”"')
    assert 'host: "“shop”"' in read("balancer.yaml", text)[1]
