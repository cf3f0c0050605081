/** The overview's tasks: filtered, sorted and paged on the server, since there may be 100,000. */
import { html } from 'hono/html';
import { hasEnded, pathOf, type Task } from '../model/task.js';
import { bytesOf } from '../policy/sizes.js';
import { processUsage } from '../reports/process-usage.js';
import type { Survey } from '../reports/survey.js';
import { describeState, nearerLimit, reportTask } from '../reports/task-report.js';
import { count, formatBytes } from '../text/format.js';
import { printable } from '../text/printable.js';
import type { Query } from './app.js';
import { address, badge, type Markup, meter, table, taskLink, time } from './markup.js';

const PAGE_ROWS = 25;
const STATES = ['running', 'ending', 'finished', 'unknown'];
const HEADINGS = {
  task: 'Task',
  user: 'User',
  state: 'State',
  size: '>Logs',
  limit: 'Of its limit',
  growth: '>Growth',
  cpu: '>CPU',
  memory: '>Memory',
  expiry: 'Expires',
};
const LARGEST_FIRST = ['size', 'limit', 'growth', 'cpu', 'memory'];

export function taskFilter({ q, user, state, sort, reverse }: Query): Markup {
  return html`<form action="/" role="search">
<label>Task or job <input type="search" name="q" value="${q}"></label>
<label>User <input name="user" value="${user}" size="10"></label>
<label>State <select name="state"><option value="">any</option>${STATES.map((one) => html`<option ${one === state ? 'selected' : ''}>${one}</option>`)}</select></label>
<input type="hidden" name="sort" value="${sort}"><input type="hidden" name="reverse" value="${reverse}">
<button>Filter</button>
</form>`;
}

export async function taskList(survey: Survey, query: Query): Promise<Markup> {
  const [text, user] = [query.q?.trim().toLowerCase(), query.user?.trim()];
  const tasks = [...survey.all()].filter(
    ({ who, state }) =>
      (!query.state || state === query.state) &&
      (!user || printable(who.user) === user) &&
      (!text || [who.id, who.job, who.jobName].some((name) => name?.toLowerCase().includes(text))),
  );
  const usage = await processUsage(survey.agent.workers, tasks);
  const keys: Record<keyof typeof HEADINGS, (task: Task) => number | string> = {
    task: ({ who }) => who.id,
    user: ({ who }) => who.user,
    state: ({ state }) => STATES.indexOf(state),
    size: (task) => bytesOf(task),
    limit: (task) => nearerLimit(task).sizeBytes / nearerLimit(task).limitBytes,
    growth: (task) => (task.state === 'running' ? (task.growth?.bytesPerS ?? 0) : -1),
    cpu: (task) => usage.get(pathOf(task.id))?.cpuPercent ?? -1,
    memory: (task) => usage.get(pathOf(task.id))?.memoryBytes ?? -1,
    expiry: (task) => (hasEnded(task) ? task.finishedAtMs : Infinity),
  };
  const sort = (Object.keys(keys) as (keyof typeof keys)[]).find((key) => key === query.sort) ?? 'size';
  const sign = LARGEST_FIRST.includes(sort) === Boolean(query.reverse) ? 1 : -1;
  const values = tasks.map(keys[sort]);
  const order = Uint32Array.from(values.keys()).sort((a, b) => {
    const [first = 0, second = 0] = [values[a], values[b]];
    return first === second ? a - b : sign * (Number(first > second) * 2 - 1);
  });

  const pages = Math.max(1, Math.ceil(tasks.length / PAGE_ROWS));
  const page = Math.min(pages, Math.max(1, Math.floor(Number(query.page)) || 1));
  const shown = [...order.subarray((page - 1) * PAGE_ROWS, page * PAGE_ROWS)].flatMap(
    (position) => tasks[position] ?? [],
  );
  const rows = shown.map((task) => {
    const report = { ...reportTask(task, survey), ...usage.get(pathOf(task.id)) };
    return [
      html`${taskLink(report.task, report.path)} <span class="muted">${printable(task.who.jobName ?? report.job ?? '')}</span>`,
      report.user,
      badge(describeState(report), { running: 'ok', unknown: 'critical' }[report.state as string]),
      formatBytes(report.usageBytes),
      meter(report.sizeBytes, report.limitBytes),
      report.growthBytesPerSecond === undefined ? '' : `${formatBytes(report.growthBytesPerSecond)}/s`,
      report.cpuPercent === undefined ? '' : `${report.cpuPercent}%`,
      report.memoryBytes === undefined ? '' : formatBytes(report.memoryBytes),
      time(report.expiresAt),
    ];
  });
  const sorted = sign > 0 ? 'ascending' : 'descending';
  const headings = Object.entries(HEADINGS).map(([key, label]) => {
    const link = address('/', {
      ...query,
      page: undefined,
      sort: key,
      reverse: key === sort && !query.reverse ? '1' : undefined,
    });
    const direction = key === sort ? sorted : 'none';
    const numeric = label.startsWith('>');
    return {
      numeric,
      cell: html`<th scope="col" class="${numeric ? 'number' : ''}" aria-sort="${direction}"><a href="${link}">${label.replace('>', '')}</a></th>`,
    };
  });
  const turn = (label: string, to: number): Markup | undefined =>
    to === page || to < 1 || to > pages
      ? undefined
      : html`<a href="${address('/', { ...query, page: String(to) })}#tasks">${label}</a>`;
  return html`${table('Tasks', headings, rows)}
<nav class="pager" aria-label="Pages of tasks"><span class="muted">${count(tasks.length, 'task')}, page ${page} of ${pages}</span>
${turn('First', 1)}${turn('Previous', page - 1)}${turn('Next', page + 1)}${turn('Last', pages)}</nav>`;
}
