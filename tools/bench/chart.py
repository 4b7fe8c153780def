"""A bar chart in SVG."""

_ROW, _LEFT, _BARS = 28, 170, 380


def bar_chart(title, values, highlight):
    height, most = _ROW * len(values) + 48, max(values.values())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{height}">',
        "<style>text { font: 14px sans-serif }</style>",
        f'<rect width="620" height="{height}" fill="white"/><text x="10" y="22">{title}</text>',
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda entry: entry[1])):
        top, width = 38 + row * _ROW, _BARS * value / most
        colour = "#0b6bcb" if name.startswith(highlight) else "#9aa4af"
        lines += [
            f'<text x="{_LEFT - 8}" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 6:.1f}" y="{top + 15}">{value:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
