package watchdog

// unscheduled is the index of an item that is stopped or has expired.
const unscheduled = -1

// schedule is a container/heap of items, the earliest due first.
type schedule[T any] []*Item[T]

func (s schedule[T]) Len() int           { return len(s) }
func (s schedule[T]) Less(i, j int) bool { return s[i].due.Before(s[j].due) }

func (s schedule[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *schedule[T]) Push(x any) {
	item := x.(*Item[T])
	item.index = len(*s)
	*s = append(*s, item)
}

func (s *schedule[T]) Pop() any {
	last := len(*s) - 1
	item := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	item.index = unscheduled
	return item
}
