package screen

import "testing"

func TestANarrowerScreenKeepsItsText(t *testing.T) {
	s := New(10, 6, nil)
	defer s.Close()
	_, _ = s.Write([]byte("0123456789ab\r\n$"))
	for _, step := range []struct {
		cols int
		want string
	}{{5, "01234\n56789\nab\n$"}, {20, "0123456789ab\n$"}} {
		if s.Resize(step.cols, 6); s.Text() != step.want {
			t.Errorf("at %d columns the screen is %q", step.cols, s.Text())
		}
	}
}
