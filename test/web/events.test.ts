import fs from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readJournal, readJournalBackward } from '../../agent/events/journal.js';
import type { AgentEvent } from '../../agent/model/event.js';
import { JournalReads } from '../../agent/web/journal-reads.js';
import { keyIn, queryOf } from '../../agent/web/links.js';
import { RecentEvents } from '../../agent/web/recent-events.js';
import { sandbox } from '../support/sandbox.js';

const event = (n: number, type: AgentEvent['type']): AgentEvent => ({
  id: String(n),
  time: new Date(1_700_000_000_000 + n * 1000).toISOString(),
  node: 'n',
  type,
  reason: 'é'.repeat(n % 200),
});

async function idsOf(events: AsyncIterable<AgentEvent>) {
  const ids = [];
  for await (const { id } of events) {
    ids.push(Number(id));
  }
  return ids;
}

test('the journal reads the same backward, across its rotation and past a line that was cut short', async () => {
  const { dir } = sandbox();
  const numbers = Array.from({ length: 4000 }, (_, n) => n);
  const text = numbers.map((n) => `${JSON.stringify(event(n, 'logs.retired'))}\n`);
  fs.writeFileSync(`${dir}/events.jsonl.1`, `${text.slice(0, 3000).join('')}{"id":"cut`);
  fs.writeFileSync(`${dir}/events.jsonl`, text.slice(3000).join(''));
  expect(await idsOf(readJournal(dir))).toEqual(numbers);
  expect(await idsOf(readJournalBackward(dir))).toEqual(numbers.toReversed());
});

test('a kill outlasts any number of other events', () => {
  const recent = new RecentEvents();
  recent.add(event(0, 'task.killed'));
  for (let n = 1; n < 100; n++) {
    recent.add(event(n, 'task.warned'));
  }
  expect(recent.rows).toHaveLength(11);
  expect(recent.rows.at(-1).last.type).toBe('task.killed');
});

test('while one read of the journal hangs no other is begun, and afterwards they are', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const reads = new JournalReads();
  let answer;
  const hung = reads.run(
    () =>
      new Promise((resolve) => {
        answer = resolve;
      }),
  );
  await vi.runAllTimersAsync();
  expect(await hung).toBeUndefined();
  expect(await reads.run(async () => ['read'])).toBeUndefined();
  answer([]);
  await vi.runAllTimersAsync();
  expect(await reads.run(async () => ['read'])).toEqual(['read']);
});

test('a link carries a path that is not UTF-8, or that looks escaped', () => {
  const key = { path: '/logs/%0041 \udcff😀', born: 0 };
  expect(keyIn(Object.fromEntries(new URLSearchParams(queryOf(key))))).toEqual(key);
});
