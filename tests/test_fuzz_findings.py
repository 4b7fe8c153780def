"""Inputs on which `make fuzz` once failed."""

from codecs import BOM_UTF8

from proxy.core.sse import SseParser


def test_an_event_with_a_byte_order_mark_survives_any_split_of_the_blank_line_before_it():
    stream = b"data: 1\r\n\r\n" + BOM_UTF8 + b"data: 2\r\n\r\n"
    for at in range(len(stream)):
        parser = SseParser(100)
        frames = [*parser.feed(stream[:at]), *parser.feed(stream[at:])]
        assert [data for _, data in frames] == [b"1", b"2"], at
