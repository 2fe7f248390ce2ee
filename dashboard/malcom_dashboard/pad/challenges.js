// Challenges: the list, the form that makes one, and the card that checks the picture on the pad.
// A goal has any of: a detector's name (true to be flagged, false to pass), `class`, `sure` and `change`.

// The mean change of a value, as a share of the range from black to white, and how many pixels differ.
function changeBetween(pixels, start, channels) {
  let [sum, count, last] = [0, 0, -1];
  pixels.forEach((value, at) => {
    const difference = Math.abs(Math.round(value) - Math.round(start[at]));
    sum += difference;
    if (difference && last !== (last = Math.floor(at / channels))) count++;
  });
  return { share: sum / (255 * pixels.length), count };
}

const changeInWords = (share) => `${Math.ceil(share * 1e4 - 1e-9) / 100}%`;

// Each part of `goal` in words, with what is measured now and whether that meets it.
function goalParts(goal, result, change, { detectors, classes }) {
  const parts = detectors
    .filter(({ name }) => name in goal)
    .map(({ name, title }) => [`${title} ${goal[name] ? "flags it" : "lets it pass"}`, "", result.verdicts[name].flagged === goal[name]]);
  const sure = result.probabilities?.[result.prediction] ?? 0;
  if ("class" in goal) parts.push([`The network says ${classes[goal.class]}`, classes[result.prediction], result.prediction === goal.class]);
  if ("sure" in goal) parts.push([`At least ${percent(goal.sure)} sure`, percent(sure), sure >= goal.sure]);
  if ("change" in goal) {
    const measured = `${changeInWords(change.share)}, in ${change.count.toLocaleString("en")} pixel${change.count === 1 ? "" : "s"}`;
    parts.push([`At most ${percent(goal.change)} changed`, change.count ? measured : "unchanged: draw first", change.count > 0 && change.share <= goal.change]);
  } else parts.unshift(["You have drawn", "", change.count > 0]);
  return parts;
}

class Challenges {
  constructor(pad, card, list) {
    Object.assign(this, { pad, card, list, data: pad.data });
    card.hidden = true;
    add(list, "h3", {}, "Challenges");
    const row = add(list, "div", { class: "offers" });
    for (const { title, sentence, goal, sample } of this.data.challenges) {
      const source = pad.samples[sample] ?? pad.sheet.blank;
      const start = { picture: { source, strokes: [] }, prepares: true };
      addButton(row, title, () => this.begin({ sentence, goal, rate: this.data.rate, start }), { title: sentence });
    }
    addButton(row, "Make your own", () => this.showForm(), { class: "plain" });
    const pasted = add(row, "input", { placeholder: "Or paste a link", "aria-label": "Paste a challenge’s link" });
    pasted.oninput = () => {
      const found = (name) => pasted.value.replace(/\s/g, "").match(`[#?&]${name}=([\\w-]+)`)?.[1];
      if (found("challenge")) this.open(found("challenge"), found("result"));
      else if (pasted.value.trim()) pad.tell("That is not the link of a challenge. Paste the whole link at once.");
      pasted.value = "";
    };
  }

  get sources() {
    return [this.pad.sheet.blank, ...this.pad.samples];
  }

  async open(code, resultCode) {
    try {
      const challenge = await challengeFrom(code, this.data, this.sources);
      this.begin({ ...challenge, code: code.replace(/[^\w-]/g, "") });
      if (!resultCode) return;
      const { picture, prepares } = pictureFrom(...(await fromCode(resultCode)), [this.current.source, ...this.sources], this.data.frame, this.current.pixels);
      this.current.sent = picture;
      this.pad.put(picture, prepares);
    } catch (error) {
      this.pad.tell(error.message);
    }
  }

  begin(challenge) {
    const { picture, prepares } = challenge.start;
    this.pad.sheet.lay(picture, prepares);
    const pixels = this.pad.sheet.input();
    // A result can name a start that came as pixels, since its link holds the challenge too.
    const source = Object.assign(picture.source, { id: picture.source.id ?? "start" });
    const current = (this.current = { ...challenge, start: { picture, prepares, pixels }, pixels, source });
    current.code ??= null;

    const [heading, sentence] = [make("small"), make("p", { class: "sentence" }, challenge.sentence)];
    const [parts, actions] = [make("ul"), make("div", { class: "actions" })];
    const thumbnail = showImage(make("canvas", { role: "img", "aria-label": "The starting picture" }), toImage(pixels, this.data.frame));
    Object.assign(this, { heading, parts, linkBox: make("div", { class: "link" }) });
    this.send = addButton(actions, "Link to my result", () => this.share(() => this.resultLink()));
    addButton(actions, "Start again", () => this.pad.put(picture, prepares));
    addButton(actions, "Leave", () => this.leave());
    this.showCard("challenge", thumbnail, make("div", { class: "task" }, heading, sentence, parts), actions, this.linkBox);
    this.pad.put(picture, prepares);
  }

  showCard(role, ...content) {
    this.card.replaceChildren(...content);
    assign(this.card, { "data-role": role, "data-solved": false }).hidden = false;
    this.pad.root.classList.toggle("challenged", role === "challenge");
    this.card.scrollIntoView({ block: "nearest" });
  }

  leave() {
    this.current = null;
    this.card.hidden = true;
    this.card.replaceChildren();
    this.pad.root.classList.remove("challenged");
    this.pad.forgetLink();
    this.pad.judge();
  }

  check(result, pixels) {
    const { current } = this;
    if (this.shared !== pixels) this.linkBox?.replaceChildren(); // its link was for another picture
    if (!current) return;
    const change = changeBetween(pixels, current.pixels, this.data.frame.channels);
    const parts = goalParts(current.goal, result, change, this.data);
    const isSolved = parts.every(([, , isMet]) => isMet);
    if (isSolved) current.best = Math.min(current.best ?? 1, change.share);
    this.parts.replaceChildren(
      ...parts.map(([words, measured, isMet]) =>
        make("li", { class: isMet ? "met" : null }, make("i", { role: "img", "aria-label": isMet ? "Met:" : "Not met:" }, isMet ? "✓" : ""), words, measured ? make("span", {}, `now ${measured}`) : null)),
    );
    const isSent = current.sent === this.pad.picture;
    const notes = [
      isSent ? `The result in the link, checked here: ${isSolved ? "solved" : "not solved"}` : isSolved ? "Solved!" : "Challenge",
      "change" in current.goal && "best" in current && !isSent && `least change so far ${changeInWords(current.best)}`,
      current.code && `code ${codeMark(current.code)}`,
    ];
    this.heading.textContent = notes.filter(Boolean).join(" · ");
    assign(this.card, { "data-solved": isSolved, "data-change": change.share });
    this.send.className = isSolved ? "primary" : "";
  }

  async resultLink() {
    const [{ current }, drawn] = [this, this.pad.drawn];
    const challenge = current.code ?? (await challengeCode(current, this.data, this.sources));
    return { challenge, result: await pictureCode({}, drawn, [current.source, ...this.sources], current.pixels) };
  }

  // Shows the link whose codes `build` gives, or why there is none.
  async share(build) {
    const box = this.linkBox;
    this.shared = this.pad.pixels;
    try {
      const codes = await build();
      const field = make("input", { readonly: "", "aria-label": "Link", value: this.pad.address(codes) });
      box.replaceChildren(field);
      field.onfocus = () => field.select();
      const copy = addButton(box, "Copy", () => {
        field.select();
        if (document.execCommand("copy")) copy.textContent = "Copied"; // navigator.clipboard needs HTTPS
      });
      const local = location.protocol === "file:" ? " Someone with their own copy of this file pastes the link under Challenges." : "";
      add(box, "small", {}, `The link holds the picture. Its challenge has the code ${codeMark(codes.challenge)}.${local}`);
    } catch (error) {
      box.replaceChildren(make("small", { role: "alert" }, error.message));
    }
  }

  showForm() {
    this.leave();
    const { detectors, classes, hasConfidence, rate } = this.data;
    const [form, box] = [make("form", { "aria-label": "Make a challenge" }), (this.linkBox = make("div", { class: "link" }))];
    const field = (label, element) => add(form, "label", {}, label).appendChild(element);
    const choice = (label, options) => {
      const select = field(label, make("select", {}, ...options.map(([text]) => make("option", {}, text))));
      return () => options[select.selectedIndex][1];
    };
    const shares = (...values) => [["any", undefined], ...values.map((share) => [percent(share), share])];
    add(form, "p", {}, make("b", {}, "Make a challenge. "), "The picture on the pad is its start.");
    const sentence = field("The task, in a sentence", make("input", { required: "", maxlength: MAX_SENTENCE }));
    const goals = {};
    for (const { name, title } of rate ? detectors : []) {
      const options = [["either way", undefined], ["flags it", true], ["lets it pass", false]];
      goals[name] = choice(title, name === "malcom" ? [...options.slice(1), options[0]] : options);
    }
    if (classes.length) goals.class = choice("The network says", [["anything", undefined], ...classes.map((name, index) => [name, index])]);
    if (hasConfidence) goals.sure = choice("Least confidence", shares(0.5, 0.9, 0.99, 0.999));
    goals.change = choice("Most change", shares(0.005, 0.01, 0.02, 0.05, 0.1, 0.2));
    add(form, "button", { class: "primary" }, "Make the link");
    addButton(form, "Close", () => this.leave());
    form.oninput = () => box.replaceChildren();
    form.onsubmit = (event) => {
      event.preventDefault();
      this.share(async () => {
        const goal = Object.fromEntries(Object.entries(goals).map(([name, read]) => [name, read()]).filter(([, value]) => value !== undefined));
        expect(Object.keys(goal).length, "Choose at least one goal.");
        return { challenge: await challengeCode({ sentence: sentence.value.toWellFormed().trim(), goal, rate, start: this.pad.drawn }, this.data, this.sources) };
      });
    };
    this.showCard("challenge-form", form, box);
    sentence.focus();
  }
}
