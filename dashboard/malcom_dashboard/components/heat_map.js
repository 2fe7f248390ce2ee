export default function ({ data, parentElement, setTriggerValue }) {
  let figure = parentElement.querySelector(".heat-figure")?.figure;
  const content = JSON.stringify(data.legend);
  if (figure?.content !== content) {
    figure?.node.remove();
    figure = heatFigure(data.legend, (place) => figure.pick(place));
    parentElement.appendChild(figure.node).figure = Object.assign(figure, { content });
  }
  figure.pick = (place) => setTriggerValue("place", place);
  figure.show(data.frame);
  figure.mark(data.box);
}
