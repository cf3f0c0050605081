import type { Hook } from '../../model/config.js';
import type { AgentEvent } from '../../model/event.js';
import { printable } from '../../text/printable.js';

export function bodyOf(format: NonNullable<Hook['format']>, event: AgentEvent): object {
  if (format === 'slack') {
    return slackMessage(event);
  }
  return format === 'alertmanager' ? [alert(event)] : event;
}

function slackMessage(event: AgentEvent): object {
  const { type, node, task, job, user, reason, id } = event;
  const whose = [task && `task ${task}`, job && `job ${job}`, user && `user ${user}`].filter(Boolean).join(', ');
  const mode = event.test ? '[test] ' : event.dryRun ? '[dry run] ' : '';
  const text = printable(`${mode}${type} on ${node}${whose && ` (${whose})`}: ${reason} [${id}]`);
  // These three are all that Slack wants escaped. Unescaped, a task named <!channel> would ring everyone.
  const escaped = text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
  return { text: escaped, mrkdwn: false, unfurl_links: false, unfurl_media: false };
}

/** Alertmanager knows an alert by its labels: a retry is the same alert, and a recovery ends its pressure. */
function alert(event: AgentEvent): object {
  const { type, node, task, job, user, reason, id, time, setting, path, dryRun, test } = event;
  const isNodeWide = type.startsWith('node.');
  const name = (type === 'node.recovered' ? 'node.pressure' : type).replace(/(?:^|\.)(\w)/g, (_, first: string) =>
    first.toUpperCase(),
  );
  const labels = {
    alertname: `Tasklogs${name}`,
    node,
    // `job` is Prometheus's own label.
    ...(isNodeWide ? { setting, path } : { task, task_job: job, user, event_id: id }),
    dry_run: dryRun && 'true',
    test: test && 'true',
  };
  const present = Object.entries(labels).flatMap(([label, value]) => (value ? [[label, printable(value)]] : []));
  return {
    labels: Object.fromEntries(present) as object,
    annotations: { summary: printable(reason), event_id: id },
    startsAt: time,
    // Pressure is said once, so it must not time out after Alertmanager's usual five minutes.
    endsAt: isNodeWide
      ? new Date(Date.parse(time) + (type === 'node.pressure' ? 86_400_000 : 0)).toISOString()
      : undefined,
  };
}
