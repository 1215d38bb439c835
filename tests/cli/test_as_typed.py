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
    "trailing-blanks": swap("(?<=.)\n", " \t\n"),
    "indented-whole": swap("^", "    "),
    "utf-8-sig": saved_as("utf-8-sig"),
}
JOINED = swap(r"\A", "\ufeff# part one\n\ufeff")
BLANK_TABS = swap("\n", "\n \t\n")
COMMENTS = {"cp1252": saved_as("cp1252"),
            **{encoding: saved_as(encoding, "負荷分散表") for encoding in ("gbk", "shift-jis")}}
PASTED = {
    "non-breaking-spaces": (swap(" (?![^\"\n]*\"$)", "\u00a0"), "<U+00A0>"),
    "zero-width-spaces": (swap("\n", "\u200b\n"), "<U+200B>"),
}


@pytest.mark.parametrize("name", [*CONFIGS, IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("way", SAVED)
def test_however_a_file_was_saved_it_reads_the_same(name, way):
    assert_same(name, SAVED[way])


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("change", [saved_as("utf-16"), JOINED])
def test_a_configuration_with_byte_order_marks_reads_the_same(name, change):
    assert_same(name, change)


@pytest.mark.parametrize("name", [IPVSADM, KEEPALIVED])
def test_the_import_names_a_byte_order_mark_between_joined_files(name):
    [said] = re.findall(r":2: .*", read(name, JOINED(original(name)))[2])
    assert re.match(r":2: .<U\+FEFF>.* is not carried over: .*; remove the invisible character",
                    said)


@pytest.mark.parametrize("name", [IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("change", [BLANK_TABS, swap("\n", "\n\f\v\n"), *COMMENTS.values()])
def test_the_import_passes_over_blanks_and_comments_in_any_encoding(name, change):
    assert_same(name, change)


REMARKS = {
    "every-byte": bytes(byte for byte in range(1, 256) if byte not in b"\r\n"),
    "ends-in-a-backslash": "負荷分散表".encode("shift-jis"),
    "listing": b"Prot LocalAddress:Port Scheduler Flags",
}


@pytest.mark.parametrize("name", [IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("mark", [b"#", b"!"])
@pytest.mark.parametrize("remark", REMARKS)
def test_a_comment_at_the_end_of_each_line_changes_nothing(name, mark, remark):
    ending = b" " + mark + REMARKS[remark] + b"\n"
    assert_same(name, lambda text: text.encode().replace(b"\n", ending))


@pytest.mark.parametrize("mark", "#!")
def test_a_command_in_a_comment_does_not_make_keepalived_conf_a_script(mark):
    assert_same(KEEPALIVED, swap(r"\A", f"{mark} was: ipvsadm -C; ipvsadm -A -t 192.0.2.1:80\n"))


@pytest.mark.parametrize("name", [IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_the_import_names_utf16_as_the_cause(name, encoding):
    status, _, messages = read(name, saved_as(encoding)(original(name)))
    assert status == 1 and re.fullmatch(
        r"/dev/stdin:1:\d: a zero byte: the file is in UTF-16, or is not text; "
        r"convert it with `iconv -f UTF-16 -t UTF-8`\n", messages)


@pytest.mark.parametrize("name", [*CONFIGS, IPVSADM, KEEPALIVED])
@pytest.mark.parametrize("way", PASTED)
def test_an_invisible_character_is_named(name, way):
    change, spelled = PASTED[way]
    status, _, messages = read(name, change(original(name)))
    assert re.search(re.escape(spelled) + ".*; remove the invisible character", messages)
    assert status == 1 or name not in CONFIGS


@pytest.mark.parametrize("name, change, note", [
    (IPVSADM, swap("(^| )--?", r"\1–"), "is not carried over: weir has no such setting here; "
     "write a plain - in place of the typographic dash"),
    (KEEPALIVED, swap('"(.*)"', r"“\1”"), "is not carried over: each setting takes a line of its "
     "own; write plain quotes in place of the curly ones"),
    (KEEPALIVED, swap(r'"(\w*).*"', r"“\1”"),
     "is read as it stands; write plain quotes in place of the curly ones")])
def test_the_import_names_a_web_pages_punctuation(name, change, note):
    assert note in read(name, change(original(name)))[2]


CHECKED = """virtual_server 192.0.2.1 80 {
    lb_kind NAT
    real_server 10.0.0.1 80 {
        HTTP_GET {
            url {
                path /büro
                regex "grün"
            }
        }
    }
}
"""


def test_imported_text_stays_text():
    written = read(KEEPALIVED, CHECKED)[1]
    assert 'path: "/büro"' in written and 'expect: "grün"' in written


@pytest.mark.parametrize("typed, meant", [
    (r"up\!\#1 # why", "up!#1"), ("up!#1", "up"), ('"up!#1"', "up!#1")])
def test_a_backslash_or_quotes_keep_a_comment_mark_in_a_word(typed, meant):
    written = read(KEEPALIVED, CHECKED.replace('"grün"', typed))[1]
    assert re.search(r'expect: "?([^"\s,}]*)', written)[1] == meant


def test_bytes_that_are_not_utf8_leave_the_new_file_valid(tmp_path):
    path = bytes(tmp_path) + b"/b\xfcro.conf"
    with open(path, "wb") as file:
        file.write(CHECKED.encode("latin-1"))
    done = subprocess.run([program("weir"), "import", path], capture_output=True, timeout=PATIENCE)
    written = done.stdout.decode()
    assert 'b<0xFC>ro.conf:6: "path /b<0xFC>ro" is not carried over' in written
    assert "expect: hex:6772fc6e" in written
    assert read(CONFIGS[0], written)[0] == 0


def test_a_line_is_either_left_out_or_read_as_it_stands():
    typed = CHECKED.replace('"grün"', "grün").replace("NAT", "NAT\nquorum_up /café\nprotocol TCP")
    assert read(KEEPALIVED, typed.encode("latin-1"))[2].splitlines() == [
        '/dev/stdin:3: "quorum_up /caf<0xE9>" is not carried over: weir runs no scripts on events; '
        'write it in UTF-8',
        '/dev/stdin:8: "path /b<0xFC>ro" is not carried over: "/b<0xFC>ro" holds a character that '
        'cannot be shown; write it in UTF-8',
        '/dev/stdin:9: "regex gr<0xFC>n" is read as it stands; write it in UTF-8']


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
    "respelled-service": (IPVSADM, swap(r"-a -t \[2001:db8:9:", "-a -t [2001:DB8:9:0:")),
    "tabs-between-flags": (IPVSADM, swap(" ", "\t")),
    "tab-indents": (KEEPALIVED, swap("    ", "\t")),
    "capital-keywords": (KEEPALIVED, swap(r"^ *[a-z_]+", lambda found: found[0].upper())),
    "small-values": (KEEPALIVED, str.lower),
    "tight-braces": (KEEPALIVED, swap(" {", "{")),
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
    "dos-end-mark": (lambda text: text + "\x1a", "control character 0x1a: remove it"),
    "blank-lines-with-tabs": (BLANK_TABS, "a tab indents this line"),
    **{encoding: (change, "UTF-8 octet: this is not text in UTF-8 or UTF-16")
       for encoding, change in COMMENTS.items()},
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
