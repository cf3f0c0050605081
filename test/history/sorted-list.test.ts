import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SortedList } from '../../agent/history/sorted-list.js';

test('gives back every item of many runs, in the order of their keys, whatever text they hold', () => {
  const texts = fc.sample(fc.string({ unit: fc.constantFrom('a', '\n', '\t', '"', '\\', 'é', '\udcff') }), 20_000);
  const items = texts.map((text, position) => ({ key: String((position * 7919) % 20_000).padStart(5, '0'), text }));
  const list = new SortedList<object>();
  for (const item of items) {
    list.add(item.key, item);
  }
  expect([...list.drain()]).toEqual(items.toSorted((a, b) => Number(a.key) - Number(b.key)));
});
