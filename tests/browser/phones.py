"""What makes a page hard to read on a phone."""
# ruff: noqa: E501

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}

# A canvas keeps no text, so the sizes are noted as it is drawn on.
NOTE_CANVAS_TYPE = """
window.canvasType = new Set();
const { fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.fillText = function (...text) {
  canvasType.add(parseFloat(this.font.match(/[\\d.]+px/)));
  fillText.apply(this, text);
};
"""

# Text that is under 14 px, cut off or overprinted, and what scrolls sideways but is no table or string.
FAULTS = """() => {
  const MAY_SCROLL = ".scores, .ledger, .tracks, .tape, .cells, [data-testid=stDataFrame] *";
  const UNREAD = "style, script, title, details:not([open]) > :not(summary), [data-testid=stIconMaterial], [data-testid=stHeader], .modebar, #js-plotly-tester,"
    + " [data-testid=stDataFrame], .stApp:has([data-testid=stExpandSidebarButton]) [data-testid=stSidebar]";
  const faults = [...(window.canvasType ?? [])].filter((size) => size < 14).map((size) => `small: ${size} px on a canvas`);
  const pieces = [];
  const visit = (node, clips) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data.trim() && read(node, clips);
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches(UNREAD)) return;
    const style = getComputedStyle(node);
    const isForScreenReaders = style.position === "absolute" && node.offsetWidth <= 1;
    if (style.display === "none" || style.visibility === "hidden" || style.opacity === "0" || isForScreenReaders) return;
    const scrolls = (way) => /auto|scroll/.test(way);
    if (scrolls(style.overflowX) && node.scrollWidth > node.clientWidth + 1 && !node.matches(MAY_SCROLL))
      faults.push(`scrolls sideways: ${node.className}`);
    if (node.matches("input[role=combobox]") && node.scrollWidth > node.clientWidth + 1) faults.push(`cut off: ${node.value}`);
    if (style.overflow !== "visible" && !/inline$|contents/.test(style.display))
      clips = [...clips, { box: node.getBoundingClientRect(), x: scrolls(style.overflowX), y: scrolls(style.overflowY) }];
    for (const child of (node.shadowRoot ?? node).childNodes) visit(child, clips);
  };
  const read = (node, clips) => {
    const text = node.data.trim().slice(0, 40);
    const size = parseFloat(getComputedStyle(node.parentElement ?? node.parentNode.host).fontSize);
    const range = document.createRange();
    range.selectNodeContents(node);
    for (const { left, right, top, bottom, width, height } of range.getClientRects()) {
      if (width < 1) continue;
      if (size < 13.95) faults.push(`small: ${size} px, ${text}`);
      const slack = 0.22 * Math.min(height, 1.4 * size); // a line's box is taller than its letters
      const ink = { left: left + 1, right: right - 1, top: top + slack, bottom: bottom - slack, text, node };
      let [movesX, movesY, isInView] = [false, false, true];
      for (const { box, x, y } of clips.toReversed()) {
        const [outX, outY] = [ink.left < box.left || ink.right > box.right, ink.top < box.top || ink.bottom > box.bottom];
        if ((outX && !(movesX ||= x)) || (outY && !(movesY ||= y))) faults.push(`cut off: ${text}`);
        [movesX, movesY] = [movesX || x, movesY || y];
        isInView &&= box.height >= innerHeight || !(outX || outY);
      }
      if (isInView) pieces.push(ink);
    }
  };
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  visit(document.body, [{ box: { left: 0, right: innerWidth, height: Infinity }, x: false, y: true }]);
  pieces.forEach((a, index) => {
    for (const b of pieces.slice(index + 1))
      if (a.node !== b.node && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
        faults.push(`overprinted: ${a.text} and ${b.text}`);
  });
  return [...new Set(faults)];
}"""
