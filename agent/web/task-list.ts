/** The overview's table of tasks. */
import { html } from 'hono/html';
import type { Task } from '../model/task.js';
import { processUsage } from '../reports/process-usage.js';
import type { Survey } from '../reports/survey.js';
import { describeState, reportTask } from '../reports/task-report.js';
import { count, formatBytes } from '../text/format.js';
import { printable } from '../text/printable.js';
import { address, filledIn, type Query } from './links.js';
import {
  badge,
  type Column,
  type Content,
  choiceBox,
  filterForm,
  type Level,
  link,
  type Markup,
  meter,
  type TableRow,
  table,
  taskLink,
  textBox,
  time,
} from './markup.js';
import type { RecentEvents } from './recent-events.js';
import { type Known, LAST_PAGE, orderOf, type Selection, type SortKey, STATES, selectTasks } from './task-selection.js';

const COLUMNS: Record<SortKey, Column> = {
  task: { label: 'Task', kind: 'name' },
  job: { label: 'Job' },
  user: { label: 'User' },
  state: { label: 'State' },
  size: { label: 'Logs', kind: 'number' },
  limit: { label: 'Of its limit' },
  growth: { label: 'Growth', kind: 'number' },
  cpu: { label: 'CPU', kind: 'number' },
  memory: { label: 'Memory', kind: 'number' },
  expiry: { label: 'Expires' },
};
const LEVELS: Partial<Record<Task['state'], Level>> = { running: 'ok', unknown: 'critical' };

export function tasksAddress(query: Query): string {
  return `${address('/', query)}#tasks`;
}

export async function taskSection(survey: Survey, recent: RecentEvents, given: Query): Promise<Markup> {
  const query = filledIn(given);
  const known = { survey, recent, usage: await processUsage(survey.agent.workers, survey.tasks) };
  const selection = await selectTasks(known, query);
  const rows = selection.tasks.map((task) => rowOf(task, known));
  const form = filterForm('/#tasks', 'Filter', [
    textBox('Task', 'q', query, 'part of its name'),
    textBox('Job', 'job', query),
    textBox('User', 'user', query),
    choiceBox('State', 'state', query, STATES),
    ...['sort', 'reverse'].map(
      (name) => query[name] && html`<input type="hidden" name="${name}" value="${query[name]}">`,
    ),
  ]);
  const list =
    rows.length > 0
      ? html`${table('Tasks', columnsFor(query), rows)}${pager(selection, query)}`
      : html`<p class="muted">${survey.taskCount > 0 ? 'No task matches.' : 'There are no tasks on this node.'}</p>`;
  return html`<section id="tasks"><h2>Tasks</h2>${form}<div id="task-list" data-live>${list}</div></section>`;
}

export function stateBadges(task: Task, recent: RecentEvents): Markup {
  const state = badge(describeState(task), LEVELS[task.state]);
  if (!recent.wasKilled(task)) {
    return state;
  }
  return html`${badge(task.state === 'running' ? 'killed before' : 'killed', 'critical')} ${state}`;
}

function rowOf(task: Task, { survey, recent, usage }: Known): TableRow {
  const report = reportTask(task, survey);
  const { job, user, growthBytesPerSecond: growth } = report;
  const { cpuPercent, memoryBytes } = usage.get(report.path) ?? {};
  const cells = [
    taskLink(report.task, report),
    job && link(task.who.jobName ?? job, tasksAddress({ job: printable(job) })),
    user,
    stateBadges(task, recent),
    formatBytes(report.usageBytes),
    meter(report.sizeBytes, report.limitBytes),
    growth === undefined ? undefined : `${formatBytes(growth)}/s`,
    cpuPercent === undefined ? undefined : `${cpuPercent}%`,
    memoryBytes === undefined ? undefined : formatBytes(memoryBytes),
    time(report.expiresAt),
  ];
  return { key: report.path, cells };
}

function columnsFor(query: Query): Column[] {
  const { sort, isAscending } = orderOf(query);
  const direction = isAscending ? 'ascending' : 'descending';
  return Object.entries(COLUMNS).map(([key, column]) => {
    const reverse = key === sort && !query.reverse ? '1' : undefined;
    const href = tasksAddress({ ...query, before: undefined, after: undefined, sort: key, reverse });
    return { ...column, sorting: { link: href, direction: key === sort ? direction : 'none' } };
  });
}

function pager({ tasks, total, skipped, firstCursor, lastCursor }: Selection, query: Query): Markup {
  const end = skipped + tasks.length;
  const turn = (label: string, isOffered: boolean, cursor: Query): Content => {
    const href = tasksAddress({ ...query, before: undefined, after: undefined, ...cursor });
    return isOffered ? html`<a data-key="${label}" href="${href}">${label}</a>` : undefined;
  };
  const range = `${(skipped + 1).toLocaleString('en-US')} to ${end.toLocaleString('en-US')}`;
  return html`<nav class="pager" aria-label="Pages of tasks"><span class="muted">${range} of ${count(total, 'task')}</span>${[
    turn('First', skipped > 0, {}),
    turn('Previous', skipped > 0, { before: firstCursor }),
    turn('Next', end < total, { after: lastCursor }),
    turn('Last', end < total, { before: LAST_PAGE }),
  ]}</nav>`;
}
