"""The framing of replies, against another implementation and over random chunkings."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.examples import scaled
from tests.support.framing import h11s, ours, pieces

# A body that looks like the next reply must stay a body.
parts = st.lists(
    st.binary(min_size=1, max_size=20) | st.just(b"HTTP/1.1 200 OK\r\n\r\n"), max_size=4
)


@st.composite
def replies(draw):
    """The method, and a reply that may be cut short or have bytes after its end."""
    method, chunks = draw(st.sampled_from(["GET", "GET", "GET", "HEAD"])), draw(parts)
    status = draw(st.sampled_from([200, 200, 200, 204, 304, 404, 500]))
    framing, body = draw(st.sampled_from(["length", "chunked", "close"])), b"".join(chunks)
    head = [
        b"HTTP/1.1 %d Reason" % status,
        *draw(
            st.lists(st.sampled_from([b"X-A: b", b"X-Empty:", b"Connection: close"]), max_size=2)
        ),
    ]
    if framing == "length":
        head.append(b"content-length: %d" % len(body))
    elif framing == "chunked":
        head.append(
            draw(st.sampled_from([b"Transfer-Encoding: chunked", b"transfer-encoding: Chunked "]))
        )
        extension, trailer = (
            draw(st.sampled_from([b"", b";a=b"])),
            draw(st.sampled_from([b"", b"X-T: 1\r\n"])),
        )
        body = b"".join(b"%X%b\r\n%b\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
        body += b"0\r\n%b\r\n" % trailer
    interim = draw(
        st.sampled_from(
            [b"", b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n"]
        )
    )
    data = (
        interim
        + b"\r\n".join([*head, b"", b""])
        + body * (method == "GET" and status not in (204, 304))
    )
    data += draw(
        st.sampled_from([b"", b"", b"junk", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nyours"])
    )
    return method, data[: draw(st.none() | st.integers(0, len(data)))]


@settings(max_examples=scaled(1000))
@given(replies(), st.lists(st.integers(0, 400), max_size=6))
def test_a_reply_is_read_as_h11_reads_it(reply, cuts):
    method, data = reply
    mine, theirs = ours(pieces(data, cuts), method), h11s(data, method)
    assert mine[:3] == theirs[:3]
    assert mine.is_reused == (theirs.is_reused and method == "GET" and mine.status < 400)
