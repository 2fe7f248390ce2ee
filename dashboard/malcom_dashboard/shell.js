// What the frame around the pages does in the browser. Streamlit may run this script again.
// STREAMLIT holds the selectors of internals.py.
if (!window.shellStarted) {
  window.shellStarted = true;
  const find = (selector) => document.querySelector(selector);

  // The list of jobs: see job_list.py.
  let lastInput = 0;
  for (const kind of ["pointerdown", "pointerup", "keydown"]) addEventListener(kind, () => (lastInput = Date.now()), true);
  const isIdle = () => !find(STREAMLIT.running) && Date.now() - lastInput > 1000;
  const follow = async (title) => {
    const { state, share, step } = await (await fetch(`./jobs/${title.dataset.job}`)).json();
    const card = title.closest("[class*=st-key-job-card]");
    if (state !== title.dataset.state) return isIdle() && title.isConnected && find(".st-key-job-changed button")?.click();
    if (state) return;
    card.querySelector(".job-step").textContent = step;
    if (share === null) card.querySelector("progress").removeAttribute("value");
    else card.querySelector("progress").value = share;
  };
  const followAll = async () => {
    if (find(".st-key-job-changed")) await Promise.allSettled([...document.querySelectorAll("[data-job]")].map(follow));
    setTimeout(followAll, 1000);
  };
  followAll();

  // On a phone the sidebar covers the page.
  addEventListener("click", ({ target }) => {
    if (target.closest(".st-key-menu a") && matchMedia("(max-width: 768px)").matches)
      find(STREAMLIT.foldSidebar)?.click();
  }, true);

  // A select box drops a typed name unless its option is chosen, so leaving the box chooses it.
  const keepTyped = () => {
    const typed = find(".st-key-own-architecture input:focus")?.value.trim();
    const options = typed ? [...document.querySelectorAll("[role=option]")] : [];
    options.find((option) => [typed, `Add: ${typed}`].includes(option.textContent.trim()))?.click();
  };
  addEventListener("keydown", ({ key }) => key === "Tab" && keepTyped(), true);
  addEventListener("pointerdown", ({ target }) => target.closest("[role=listbox], .st-key-own-architecture") || keepTyped(), true);
}
