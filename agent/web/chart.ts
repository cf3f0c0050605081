import { html } from 'hono/html';
import { formatBytes, formatDuration, formatTime } from '../text/format.js';
import { printable } from '../text/printable.js';
import type { Markup } from './markup.js';
import type { Mark, Sample } from './timeline.js';

const WIDTH = 1000;
const HEIGHT = 100;
const LEAST_SPAN_MS = 10_000;

/** What logs took of a disk, with its kills and evictions. */
export function chart(samples: Sample[], marks: Mark[], nowMs: number): Markup {
  const startMs = Math.min(samples[0]?.atMs ?? nowMs, nowMs - LEAST_SPAN_MS);
  const peakBytes = Math.max(0, ...samples.map(({ usageBytes }) => usageBytes));
  const x = (atMs: number): string => (((atMs - startMs) / (nowMs - startMs)) * WIDTH).toFixed(1);
  const y = (bytes: number): string => (HEIGHT - (bytes / (peakBytes || 1)) * HEIGHT * 0.9).toFixed(1);
  const points = [...samples, { atMs: nowMs, usageBytes: samples.at(-1)?.usageBytes ?? 0 }];
  const line = points.map(({ atMs, usageBytes }) => `${x(atMs)},${y(usageBytes)}`).join(' ');
  const span = formatDuration(nowMs - startMs);
  const markOf = ({ atMs, type, count, task = '' }: Mark): Markup => {
    const [kind, what] = type === 'task.killed' ? ['kill', 'killed'] : ['eviction', 'evicted'];
    const title = `${formatTime(atMs)}: ${printable(task)}${count > 1 ? ` and ${count - 1} more` : ''} ${what}`;
    return html`<line class="${kind}" x1="${x(atMs)}" x2="${x(atMs)}" y1="0" y2="${HEIGHT}"><title>${title}</title></line>`;
  };
  return html`<figure>
<svg class="chart" viewBox="0 0 ${WIDTH} ${HEIGHT}" preserveAspectRatio="none" role="img" aria-label="Logs over the last ${span}, with a peak of ${formatBytes(peakBytes)}">
<polygon points="${x(points[0]?.atMs ?? nowMs)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}"/><polyline points="${line}"/>
${marks.filter(({ atMs }) => atMs >= startMs).map(markOf)}
</svg>
<figcaption><span>${span} ago</span><span><span class="peak">peak ${formatBytes(peakBytes)}</span> · <span class="key kill">kill</span> · <span class="key eviction">eviction</span></span><span>now</span></figcaption>
</figure>`;
}
