"""Builds small EPUB files."""

import io
import zipfile
from html import escape

import av
import numpy as np

CONTAINER = """<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container" version="1.0"><rootfiles>
<rootfile full-path="OPS/book.opf" media-type="application/oebps-package+xml"/></rootfiles></container>"""


def picture(codec="png"):
    context = av.CodecContext.create(codec, "w")
    context.width, context.height, context.pix_fmt = 32, 48, "rgb24" if codec == "png" else "yuvj420p"
    context.time_base = 1
    frame = av.VideoFrame.from_ndarray(np.full((48, 32, 3), 200, np.uint8), "rgb24")
    return b"".join(map(bytes, context.encode(frame) + context.encode(None)))


def page(body, doctype=""):
    namespaces = 'xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops"'
    return f'<?xml version="1.0"?>{doctype}<html {namespaces}><head><title/></head><body>{body}</body></html>'


def epub(path, pages, contents=(), version=3, files=None, not_linear=(), title="The Garden"):
    """`pages` are bodies by file name, in reading order. `contents` are links and titles. `files` replace any file."""
    ids = {name: f"p{number}" for number, name in enumerate(pages)}
    items = [f'<item id="{ids[name]}" href="{name}" media-type="application/xhtml+xml"/>' for name in sorted(pages)]
    spine = [f'<itemref idref="{ids[name]}" linear="{"no" if name in not_linear else "yes"}"/>' for name in pages]
    entries = {f"OPS/{name.replace('%20', ' ')}": page(body) for name, body in reversed(pages.items())}
    cover = 'properties="cover-image"' if version == 3 else ""
    items.append(f'<item id="front" href="cover.png" media-type="image/png" {cover}/>')
    if contents and version == 3:
        links = "".join(f'<li><a href="../{href}">{escape(label)}</a></li>' for href, label in contents)
        entries["OPS/nav/nav.xhtml"] = page(f'<h1>Where to go</h1><nav epub:type="toc"><ol>{links}</ol></nav>')
        items.append('<item id="nav" href="nav/nav.xhtml" media-type="application/xhtml+xml" properties="nav"/>')
        spine.insert(0, '<itemref idref="nav"/>')
    elif contents:
        points = "".join(
            f'<navPoint><navLabel><text>{escape(label)}</text></navLabel><content src="{href}"/></navPoint>'
            for href, label in contents
        )
        entries["OPS/toc.ncx"] = f'<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{points}</navMap></ncx>'
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
    package = f"""<package xmlns="http://www.idpf.org/2007/opf" xmlns:opf="http://www.idpf.org/2007/opf">
        <metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>{escape(title)}</dc:title>
        <dc:creator opf:role="ill">An Illustrator</dc:creator><dc:creator>Zoë Author</dc:creator>
        <dc:language>en-GB</dc:language>{'<meta name="cover" content="front"/>' if version == 2 else ""}</metadata>
        <manifest>{"".join(items)}</manifest><spine>{"".join(spine)}</spine></package>"""
    entries |= {"META-INF/container.xml": CONTAINER, "OPS/book.opf": package, "OPS/cover.png": picture()}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in ({"mimetype": "application/epub+zip"} | entries | (files or {})).items():
            if data is not None:
                archive.writestr(name, data)
    path.write_bytes(packed.getvalue())
    return path
