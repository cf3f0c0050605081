import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SortedList } from '../../agent/history/sorted-list.js';

test('gives back every item of many runs, in the order of their first fields, whatever text they hold', () => {
  const texts = fc.sample(fc.string({ unit: fc.constantFrom('a', '\n', '\t', '"', '\\', 'é', '\udcff') }), 20_000);
  const items = texts.map((text, position) => [String((position * 7919) % 20_000).padStart(5, '0'), text]);
  const list = new SortedList<string[]>();
  for (const item of items) {
    list.add(item);
  }
  expect([...list.drain()]).toEqual(items.toSorted((a, b) => Number(a[0]) - Number(b[0])));
});

test('sorts items that come in order for several runs, and then start again', () => {
  const ascending = Array.from({ length: 10_000 }, (_, position) => String(position).padStart(5, '0'));
  const list = new SortedList<[string]>();
  for (const text of [...ascending, ...ascending]) {
    list.add([text]);
  }
  expect([...list.drain()]).toEqual(ascending.flatMap((text) => [[text], [text]]));
});
