// Every screen works without this. It fills in the link, asks before what cannot be undone, and keeps a screen live.
const EVERY_MS = 2000;

function takeLink() {
  const field = document.querySelector("input[name=link]");
  if (!field || !location.hash) return;
  field.value = location.hash.slice(1);
  field.form.classList.add("has-link");
  history.replaceState(null, "", location.pathname);
}
takeLink();
addEventListener("hashchange", takeLink);

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Only what differs is touched, so focus, a selection and an opened call all stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  // A form is replaced whole: a press that has begun on one request's button must not land on another's.
  if (old.nodeName === "FORM") return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, n) => (n < olds.length ? update(olds[n], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  if (!document.hidden) {
    const notice = document.querySelector(".offline");
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      if ([401, 404].includes(response.status)) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      const followsEnd = document.getElementById("end")?.getBoundingClientRect().top < innerHeight;
      const opened = [...main.querySelectorAll("details[open]")].map((each) => each.id);
      update(main, fresh.querySelector("main"));
      opened.forEach((id) => document.getElementById(id)?.setAttribute("open", ""));
      if (followsEnd) scrollTo(0, document.body.scrollHeight);
      document.title = fresh.title;
      notice.hidden = true;
    } catch {
      notice.hidden = false;
    }
  }
  setTimeout(refresh, EVERY_MS);
}
// What a button asked for is carried out a moment after the screen is drawn.
setTimeout(refresh, EVERY_MS / 4);
