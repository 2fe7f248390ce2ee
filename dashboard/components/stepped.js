const SCENES = { alarms: drawAlarms, "what-if": drawWhatIf };

export default (component) => stepped(component, (body) => SCENES[component.data.scene](body, component.data));
