const SCENES = { alarms: drawAlarms, "what-if": drawWhatIf };

export default (component) => {
  const { data, parentElement, setTriggerValue } = component;
  // The scene outlasts this call, and reads here what changes from one call to the next.
  const live = Object.assign((parentElement.live ??= {}), { box: data.box, pick: (place) => setTriggerValue("place", place) });
  return stepped({ ...component, data: { ...data, box: null } }, (body) => SCENES[data.scene](body, data, live));
};
