// Refreshes the parts of a page that the server marks as live, and drives the log viewer.
const REFRESH_MS = 3000;
const FOLLOW_MS = 500;
const MAX_SHOWN_BYTES = 512 * 1024;

const byId = (id) => document.getElementById(id);

async function refresh() {
  const response = await fetch(location.href);
  if (response.status === 401 || response.status === 429) {
    throw new Error(response.statusText);
  }
  const fresh = new DOMParser().parseFromString(await response.text(), 'text/html');
  for (const part of document.querySelectorAll('[data-live]')) {
    const next = fresh.getElementById(part.id);
    if (!next) {
      return location.reload();
    }
    const selection = getSelection();
    if (!selection.isCollapsed && selection.containsNode(part, true)) {
      continue;
    }
    // The keyboard's place, and how far each table is scrolled, carry over to the new copy.
    const focused = [...part.querySelectorAll('a, [tabindex]')].indexOf(document.activeElement);
    const scrolls = [...part.querySelectorAll('.scroll')].map((box) => box.scrollLeft);
    part.replaceChildren(...next.childNodes);
    part.querySelectorAll('a, [tabindex]')[focused]?.focus({ preventScroll: true });
    part.querySelectorAll('.scroll').forEach((box, position) => (box.scrollLeft = scrolls[position] ?? 0));
  }
}

function every(ms, work) {
  const turn = async () => {
    if (!document.hidden) {
      byId('offline').hidden = await work().then(
        () => true,
        () => false,
      );
    }
    setTimeout(turn, ms);
  };
  setTimeout(turn, ms);
}

function viewLog(box) {
  const follow = byId('follow');
  let shown;
  let turns = 0;

  async function load(range, append = false) {
    const turn = ++turns;
    const view = await (await fetch(`${box.dataset.source}&${new URLSearchParams(range)}`)).json();
    if (turn !== turns) {
      return;
    }
    if (view.error) {
      return void (byId('position').textContent = view.error);
    }
    // The log has been cut or rotated, or grows faster than anyone reads.
    if (append && (view.length < shown.end || view.end < view.length || view.end - shown.start > MAX_SHOWN_BYTES)) {
      return load({});
    }
    const nodes = view.pieces.map(
      ({ text, removed }) =>
        text ?? Object.assign(document.createElement('mark'), { textContent: `${removed} removed here` }),
    );
    const wasAtEnd = !append || box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    if (append) {
      box.append(...nodes);
    } else {
      box.replaceChildren(...nodes);
    }
    shown = { ...view, start: append ? shown.start : view.start };
    if (wasAtEnd) {
      box.scrollTop = 'from' in range && !append ? 0 : box.scrollHeight;
    }
    const [start, end, length] = [shown.start, shown.end, shown.length].map((bytes) => bytes.toLocaleString('en-US'));
    byId('position').textContent = `bytes ${start} to ${end} of ${length}`;
  }

  const move = (id, rangeOf) =>
    byId(id).addEventListener('click', () => {
      follow.checked = false;
      const range = shown && rangeOf();
      if (range) {
        load(range);
      }
    });
  move('start', () => ({ from: 0 }));
  move('earlier', () => shown.start > 0 && { to: shown.start });
  move('later', () => shown.end < shown.length && { from: shown.end });
  follow.addEventListener('change', () => follow.checked && load({}));
  load({});
  every(FOLLOW_MS, async () => follow.checked && (shown ? load({ from: shown.end }, true) : load({})));
}

if (document.querySelector('[data-live]')) {
  every(REFRESH_MS, refresh);
}
if (byId('log')) {
  viewLog(byId('log'));
}
