/** The pieces that pages share. `html` escapes everything that is put into it. */
import { createHash } from 'node:crypto';
import { hostname } from 'node:os';
import { html } from 'hono/html';
import type { AgentEvent } from '../model/event.js';
import { formatBytes, formatTime } from '../text/format.js';
import { printable } from '../text/printable.js';

export type Markup = ReturnType<typeof html>;
export type Content = Markup | string | undefined;

export class Refusal extends Error {
  constructor(
    readonly status: 400 | 404 | 503,
    message: string,
  ) {
    super(message);
  }
}

export function layout(title: string, body: Markup): Markup {
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${printable(title)} · tasklogs on ${hostname()}</title>
<link rel="icon" href="/icon.svg">
<link rel="stylesheet" href="/site.css">
<script type="module" src="/site.js"></script>
</head>
<body>
<a class="skip" href="#main">Skip to the content</a>
<header>
<a class="brand" href="/">tasklogs</a><span class="muted">${hostname()}</span>
<span id="offline" class="badge critical" role="status" hidden>not refreshing</span>
<nav aria-label="Pages"><a href="/">Node</a><a href="/history">Job history</a></nav>
</header>
<main id="main">${body}</main>
</body>
</html>`;
}

export function messagePage(message: string): Markup {
  return layout('Notice', html`<section id="notice" data-live><h1>${printable(message)}</h1></section>`);
}

/** A heading that starts with `>` is a column of numbers. */
export function table(
  label: string,
  headings: (string | { cell: Markup; numeric: boolean })[],
  rows: Content[][],
): Markup {
  const kinds = headings.map((heading) =>
    (typeof heading === 'string' ? heading.startsWith('>') : heading.numeric) ? 'number' : '',
  );
  const text = (content: Content): Content => (typeof content === 'string' ? printable(content) : content);
  return html`<div class="scroll" role="region" aria-label="${label}" tabindex="0"><table>
<thead><tr>${headings.map((heading, at) => (typeof heading === 'string' ? html`<th scope="col" class="${kinds[at]}">${heading.replace(/^>/, '')}</th>` : heading.cell))}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${row.map((cell, at) => html`<td class="${kinds[at]}">${text(cell)}</td>`)}</tr>`)}</tbody>
</table></div>`;
}

export function facts(rows: [string, string | null | undefined][]): Markup {
  return html`<dl>${rows.map(([label, value]) => value && html`<dt>${label}</dt><dd>${printable(value)}</dd>`)}</dl>`;
}

/** An SVG, because the content security policy allows no inline style. */
export function meter(used: number, limit: number, judged = true): Content {
  if (!(limit > 0 && limit < Infinity)) {
    return undefined;
  }
  const percent = Math.round((used / limit) * 100);
  const level = !judged ? '' : percent > 100 ? 'critical' : percent >= 80 ? 'warning' : 'ok';
  return html`<span class="meter ${level}"><svg viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true"><rect width="${Math.min(100, percent)}" height="1"/></svg>${percent}%</span>`;
}

export function badge(text: string, level = ''): Markup {
  return html`<span class="badge ${level}">${text}</span>`;
}

export function address(path: string, query: Record<string, string | undefined>): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return given.length > 0 ? `${path}?${new URLSearchParams(given).toString()}` : path;
}

/** Tells apart tasks that have one name, without a request ever holding a path. */
export function fingerprint(path: string): string {
  return createHash('sha256').update(printable(path)).digest('hex').slice(0, 8);
}

export function taskLink(task: string, path = ''): Markup {
  return html`<a href="${address('/task', { id: printable(task), at: fingerprint(path) })}">${printable(task)}</a>`;
}

export function time(iso: string | null | undefined): Content {
  return iso ? html`<time datetime="${iso}">${formatTime(Date.parse(iso))}</time>` : undefined;
}

export function eventTable(events: AgentEvent[]): Markup {
  const level = (type: string): string =>
    /killed|unkillable|error|pressure/.test(type) ? 'critical' : /warned|trimmed|evicted/.test(type) ? 'warning' : '';
  const rows = events
    .toReversed()
    .map(({ time: at, type, dryRun, task, path, freedBytes, reason }) => [
      time(at),
      badge(dryRun ? `${type} (dry run)` : type, level(type)),
      task === undefined ? path : taskLink(task, path),
      freedBytes === undefined ? '' : formatBytes(freedBytes),
      html`<span class="prose">${printable(reason)}</span>`,
    ]);
  return rows.length > 0
    ? table('Events', ['When', 'Event', 'Task', '>Freed', 'Why'], rows)
    : html`<p class="muted">None.</p>`;
}
