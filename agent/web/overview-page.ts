import { html } from 'hono/html';
import { readJournal } from '../events/journal.js';
import type { AgentEvent } from '../model/event.js';
import { healthOf } from '../reports/health.js';
import { type DiskReport, type NodeReport, reportNode } from '../reports/status.js';
import type { Survey } from '../reports/survey.js';
import { count, formatBytes } from '../text/format.js';
import { printable } from '../text/printable.js';
import type { Query } from './app.js';
import { chart } from './chart.js';
import { address, badge, eventTable, layout, type Markup, meter, table } from './markup.js';
import { taskFilter, taskList } from './task-list.js';
import type { Timeline } from './timeline.js';

const [USERS_SHOWN, EVENTS_SHOWN] = [6, 12];

export async function overviewPage(
  survey: Survey & { passedAtMs: number },
  timeline: Timeline,
  query: Query,
): Promise<Markup> {
  const node = reportNode(survey);
  const { status, reasons } = healthOf(survey.agent);
  const limit = node.limitBytes < Infinity ? ` of ${formatBytes(node.limitBytes)}` : '';
  const events: AgentEvent[] = [];
  for await (const event of readJournal(survey.config.stateDir, { lastBytes: 32_768 })) {
    events.push(event);
  }
  return layout(
    'Node',
    html`<section id="summary" data-live>
<h1>${badge(status, status)} Logs take ${formatBytes(node.usageBytes)}${limit} ${meter(node.usageBytes, node.limitBytes)}</h1>
<p class="muted">${count(node.tasks, 'task')}, ${node.running} running.</p>
${reasons.map((reason) => html`<p class="reason">${printable(reason)}</p>`)}
</section>
<div id="usage" class="cards" data-live>
${node.disks.map((disk) => diskCard(disk, timeline, survey.nowMs))}
${usersCard(node)}
</div>
<section><h2>Tasks</h2>${taskFilter(query)}<div id="tasks" data-live>${await taskList(survey, query)}</div></section>
<section id="events" data-live><h2>Recent events</h2>${eventTable(events.slice(-EVENTS_SHOWN))}</section>`,
  );
}

function diskCard(disk: DiskReport, timeline: Timeline, nowMs: number): Markup {
  const { path, usageBytes, totalBytes, freeBytes, floorBytes } = disk;
  return html`<section class="disk"><h2>Disk of ${printable(path)}</h2>
<p>Logs take <b>${formatBytes(usageBytes)}</b>. <b>${formatBytes(freeBytes)}</b> of ${formatBytes(totalBytes)} is free, and the floor is ${formatBytes(floorBytes)}.</p>
<p><span class="muted">Filled toward the floor</span> ${meter(totalBytes - freeBytes, totalBytes - floorBytes)}</p>
${chart(timeline.samples.get(path) ?? [], timeline.marks, nowMs)}
</section>`;
}

function usersCard({ users, usageBytes }: NodeReport): Markup {
  const rows = users
    .slice(0, USERS_SHOWN)
    .map((user) => [
      html`<a href="${address('/', { user: printable(user.user) })}">${printable(user.user)}</a>`,
      user.tasks.toLocaleString('en-US'),
      formatBytes(user.usageBytes),
      meter(user.usageBytes, usageBytes, false),
    ]);
  return html`<section><h2>Largest users</h2>${table('Largest users', ['User', '>Tasks', '>Logs', 'Share'], rows)}</section>`;
}
